"""More architectures at real size, which show whether speed carries over from the workloads."""

from collections.abc import Callable

import torch
import transformers as hf
from torch import nn

from bench.workloads import FirstOutput, Workload


def _with_statistics(model: nn.Module, size: int) -> nn.Module:
    """Gives batch norms real statistics, without which activations fade into denormals."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(2, 3, size, size))
    return model


def _tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(0, 30000, (batch, length))


def distilbert(batch: int) -> Workload:
    tokens = _tokens(batch, 128)
    return FirstOutput(hf.DistilBertModel(hf.DistilBertConfig())), (tokens, torch.ones_like(tokens))


def t5_small(batch: int) -> Workload:
    """The encoder on 128 tokens, and the decoder on 32."""
    tokens = _tokens(batch, 128)
    model = FirstOutput(hf.T5Model(hf.T5Config()), use_cache=False)
    return model, (tokens, torch.ones_like(tokens), _tokens(batch, 32))


def dinov2_small(batch: int) -> Workload:
    """Resizes its position embeddings from 518 pixels to 224, as the published model does."""
    config = hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    return FirstOutput(hf.Dinov2Model(config)), (torch.randn(batch, 3, 224, 224),)


def swin_tiny(batch: int) -> Workload:
    model = hf.SwinForImageClassification(hf.SwinConfig(num_labels=1000))
    for name, parameter in model.named_parameters():
        if "relative_position" in name:
            nn.init.normal_(parameter)
    return FirstOutput(model), (torch.randn(batch, 3, 224, 224),)


def efficientnet_b0(batch: int) -> Workload:
    config = hf.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, num_labels=1000
    )
    model = hf.EfficientNetForImageClassification(config)
    # The library's own pool has a window of 1280 pixels, which OpenVINO cannot convert.
    model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)
    return FirstOutput(_with_statistics(model, 224)), (torch.randn(batch, 3, 224, 224),)


class UNet(nn.Module):
    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        narrow, wide = widths[-2::-1], widths[:0:-1]
        self.down = nn.ModuleList(map(self.block, [3, *widths[:-1]], widths))
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(before, after, 2, stride=2)
            for before, after in zip(wide, narrow, strict=True)
        )
        self.up = nn.ModuleList(map(self.block, wide, narrow))
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def block(before: int, after: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (before, after):
            layers.append(nn.Conv2d(channels, after, 3, padding=1, bias=False))
            layers += [nn.BatchNorm2d(after), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skipped = []
        for level, block in enumerate(self.down):
            x = block(nn.functional.max_pool2d(x, 2) if level else x)
            skipped.append(x)
        for enlarge, block, skip in zip(self.enlarge, self.up, skipped[-2::-1], strict=True):
            x = block(torch.cat([enlarge(x), skip], 1))
        logits: torch.Tensor = self.head(x)
        return logits


def unet(batch: int) -> Workload:
    model = _with_statistics(UNet([32, 64, 128, 256, 512], classes=2), 64)
    return model, (torch.randn(batch, 3, 256, 256),)


def wav2vec2_base(batch: int) -> Workload:
    """Three seconds of audio."""
    return FirstOutput(hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config())), (torch.randn(batch, 48000),)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(30000, 256)
        self.lstm = nn.LSTM(256, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 48)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.lstm(self.embed(tokens))[0])
        return logits


def lstm(batch: int) -> Workload:
    """Two layers that read 64 tokens in both directions."""
    return Tagger(), (_tokens(batch, 64),)


ARCHITECTURES: dict[str, Callable[[int], Workload]] = {
    make.__name__: make
    for make in (
        distilbert,
        t5_small,
        dinov2_small,
        swin_tiny,
        efficientnet_b0,
        unet,
        wav2vec2_base,
        lstm,
    )
}


def build(name: str, batch: int = 1) -> Workload:
    torch.manual_seed(0)
    module, inputs = ARCHITECTURES[name](batch)
    return module.eval().requires_grad_(False), inputs
