"""The architectures, and what makes each of them small."""

from dataclasses import dataclass, field, fields
from typing import Any

import torch
import transformers

from zoo import inputs
from zoo.inputs import MEL_BINS, SIDE, VOCABULARY, Maker, both

# Each configuration takes those of these that it knows.
_SMALL_BY_VALUE: dict[int, str] = {
    32: "hidden_size d_model n_embd dim embedding_size projection_dim word_embed_proj_dim",
    48: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim d_inner",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads",
    2: "num_hidden_layers n_layer n_layers num_key_value_heads eos_token_id",
    1: "num_layers encoder_layers decoder_layers bos_token_id decoder_start_token_id",
    0: "pad_token_id",
    8: "head_dim d_kv d_head patch_size",
}
_SMALL = {name: value for value, names in _SMALL_BY_VALUE.items() for name in names.split()}
_SMALL |= {"vocab_size": VOCABULARY, "image_size": SIDE, "num_mel_bins": MEL_BINS}


@dataclass(frozen=True)
class Part:
    """A configuration within another."""

    model_type: str
    settings: dict[str, Any] = field(default_factory=dict)


def _configure(kind: Any, settings: dict[str, Any]) -> Any:
    known = {each.name for each in fields(kind)}
    chosen = {name: value for name, value in _SMALL.items() if name in known}
    for name, value in settings.items():
        if isinstance(value, Part):
            value = _configure(transformers.CONFIG_MAPPING[value.model_type], value.settings)
        chosen[name] = value
    return kind(**chosen)


@dataclass(frozen=True)
class Architecture:
    kind: str
    model: str
    make_inputs: Maker
    settings: dict[str, Any]

    def build(self) -> Any:
        torch.manual_seed(0)
        model = getattr(transformers, self.model)
        module = model(_configure(model.config_class, self.settings)).eval()
        # Biases, gates and many heads start at zero, which would hide a fault behind them.
        for parameter in module.requires_grad_(False).parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        for buffer in module.buffers():
            if buffer.is_floating_point() and buffer.ndim > 1 and not buffer.any():
                buffer.normal_(std=0.05)  # A codebook.
        return module


ARCHITECTURES: dict[str, Architecture] = {}


def _family(kind: str, usual: Maker) -> Any:
    def add(name: str, model: str, make_inputs: Maker = usual, **settings: Any) -> None:
        ARCHITECTURES[name] = Architecture(kind, model, make_inputs, settings)

    return add


_encoder = _family("text encoder", inputs.text)
_encoder("bert", "BertModel")
_encoder("roberta", "RobertaForSequenceClassification")
_encoder("distilbert", "DistilBertForMaskedLM")
_encoder("albert", "AlbertModel")
_encoder(
    "deberta_v2",
    "DebertaV2Model",
    relative_attention=True,
    pos_att_type=["p2c", "c2p"],
    position_buckets=8,
)
_encoder("mpnet", "MPNetModel")
_encoder("modernbert", "ModernBertModel", local_attention=4)
_encoder("convbert", "ConvBertModel")
_encoder("roformer", "RoFormerModel")
_encoder("fnet", "FNetModel", inputs.tokens)
_encoder("xlnet", "XLNetModel")

_decoder = _family("text decoder", inputs.text)
_decoder("gpt2", "GPT2LMHeadModel")
_decoder("llama", "LlamaForCausalLM")
_decoder("mistral", "MistralForCausalLM", sliding_window=5)
_decoder("qwen3", "Qwen3ForCausalLM")
_decoder("gemma2", "Gemma2ForCausalLM", sliding_window=5)
_decoder("phi3", "Phi3ForCausalLM")
_decoder("gpt_neox", "GPTNeoXForCausalLM")
_decoder("gptj", "GPTJForCausalLM", rotary_dim=4)
_decoder("opt", "OPTForCausalLM")
_decoder("bloom", "BloomForCausalLM")
_decoder("falcon", "FalconForCausalLM")
_decoder("mixtral", "MixtralForCausalLM", num_local_experts=4)
_decoder("mamba", "MambaForCausalLM", inputs.tokens, state_size=4, use_cache=False)

_translator = _family("encoder-decoder", both(inputs.text, inputs.target))
_translator("t5", "T5ForConditionalGeneration")
_translator("bart", "BartForConditionalGeneration")
_translator("marian", "MarianMTModel")
_translator("m2m_100", "M2M100ForConditionalGeneration")

_STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
_RESNET = {**_STAGES, "embedding_size": 8}
_TWO_STAGES = {
    "hidden_sizes": [8, 16],
    "depths": [1, 1],
    "embedding_size": 8,
    "out_indices": [1, 2],
}
_vision = _family("vision", inputs.image)
_vision("vit", "ViTForImageClassification", inputs.fixed_image)
_vision("dinov2", "Dinov2Model")
_vision("beit", "BeitModel", inputs.fixed_image, use_relative_position_bias=True)
_vision("swin", "SwinModel", embed_dim=8, depths=[2], num_heads=[2], window_size=4, patch_size=2)
_vision("resnet", "ResNetForImageClassification", **_RESNET)
_vision("convnext_v2", "ConvNextV2Model", **_STAGES, patch_size=4)
_vision("mobilenet_v2", "MobileNetV2Model", depth_multiplier=0.25, initializer_range=0.2)
_vision("poolformer", "PoolFormerModel", **_STAGES, patch_size=16)
_vision(
    "segformer",
    "SegformerForSemanticSegmentation",
    **_STAGES,
    decoder_hidden_size=16,
    num_attention_heads=[1, 2, 2, 4],
)
_vision(
    "depth_anything",
    "DepthAnythingForDepthEstimation",
    reassemble_hidden_size=32,
    neck_hidden_sizes=[8, 8, 16, 16],
    fusion_hidden_size=8,
    head_hidden_size=8,
    backbone_config=Part(
        "dinov2",
        {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False},
    ),
)
_vision("videomae", "VideoMAEModel", inputs.video, num_frames=4)

_WAVES = {
    "conv_dim": [8, 8],
    "conv_stride": [5, 4],
    "conv_kernel": [10, 4],
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_speech = _family("speech", inputs.waveform)
_speech("wav2vec2", "Wav2Vec2ForCTC", **_WAVES)
_speech("wavlm", "WavLMModel", **_WAVES)
_speech("wav2vec2_conformer", "Wav2Vec2ConformerModel", **_WAVES)
_speech(
    "whisper",
    "WhisperForConditionalGeneration",
    both(inputs.spectrogram("input_features", lambda _: (MEL_BINS, 20)), inputs.target),
    max_source_positions=10,
)
_speech(
    "ast", "ASTModel", inputs.spectrogram("input_values", lambda _: (40, MEL_BINS)), max_length=40
)
_speech(
    "hifigan",
    "SpeechT5HifiGan",
    inputs.spectrogram("spectrogram", lambda scale: (9 + 4 * scale, MEL_BINS)),
    model_in_dim=MEL_BINS,
    upsample_initial_channel=16,
    upsample_rates=[4, 2],
    upsample_kernel_sizes=[8, 4],
    resblock_kernel_sizes=[3],
    resblock_dilation_sizes=[[1, 3]],
)
_speech(
    "encodec",
    "EncodecModel",
    inputs.channels_of_sound,
    num_filters=4,
    upsampling_ratios=[4, 4],
    codebook_size=16,
    target_bandwidths=[12.0],
)

_detector = _family("detection", inputs.large_image)
_detector(
    "detr",
    "DetrForObjectDetection",
    num_queries=5,
    backbone_config=Part("resnet", {**_RESNET, "out_indices": [4]}),
)
_detector(
    "deformable_detr",
    "DeformableDetrForObjectDetection",
    decoder_layers=2,
    num_queries=5,
    backbone_config=Part("resnet", _TWO_STAGES),
    num_feature_levels=2,
)
_detector(
    "rt_detr",
    "RTDetrForObjectDetection",
    inputs.large_square,
    num_queries=5,
    initializer_range=0.3,
    encoder_hidden_dim=32,
    encoder_in_channels=[16, 24, 32],
    decoder_in_channels=[32] * 3,
    backbone_config=Part("rt_detr_resnet", {**_RESNET, "out_indices": [2, 3, 4]}),
)
_detector("yolos", "YolosForObjectDetection", image_size=[SIDE, SIDE], num_detection_tokens=5)

_multimodal = _family("multimodal", both(inputs.text, inputs.fixed_image))
_multimodal(
    "clip",
    "CLIPModel",
    text_config=Part("clip_text_model"),
    vision_config=Part("clip_vision_model"),
)
_multimodal(
    "siglip",
    "SiglipModel",
    text_config=Part("siglip_text_model"),
    vision_config=Part("siglip_vision_model"),
)
_multimodal(
    "llava",
    "LlavaForConditionalGeneration",
    inputs.text_around_image,
    text_config=Part("llama"),
    vision_config=Part("clip_vision_model", {"patch_size": 16}),
    image_token_index=inputs.IMAGE_TOKEN,
    image_seq_length=4,
)
