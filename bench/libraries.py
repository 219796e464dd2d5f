"""Models as torchvision, timm and diffusers define them, with seeded weights."""

import importlib
from collections.abc import Callable
from types import ModuleType

import torch
from torch import nn

from bench.applications import with_statistics
from bench.workloads import FirstOutput, Workload


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError) as error:
        # torchvision, which timm imports, raises RuntimeError beside another build of PyTorch.
        raise ImportError(
            f"this model needs {name}, which does not import ({error}). "
            "Install it, with the torchvision that was built for your PyTorch"
        ) from error


def _on_images(model: nn.Module, batch: int, shape: tuple[int, ...] = (3, 224, 224)) -> Workload:
    return with_statistics(model, torch.randn(4, *shape)), (torch.randn(batch, *shape),)


def _torchvision(name: str, **options: object) -> nn.Module:
    model: nn.Module = _library("torchvision").models.get_model(name, weights=None, **options)
    return model


def _timm(name: str) -> nn.Module:
    model: nn.Module = _library("timm").create_model(name, pretrained=False)
    # Some heads and layer scales start at or near zero, which would hide errors before them.
    for label, parameter in model.named_parameters():
        if not label.endswith("bias") and parameter.abs().max() < 1e-4:
            nn.init.normal_(parameter, std=0.1)
    return model


def densenet121(batch: int) -> Workload:
    return _on_images(_torchvision("densenet121"), batch)


def resnext50(batch: int) -> Workload:
    return _on_images(_torchvision("resnext50_32x4d"), batch)


def shufflenet_v2(batch: int) -> Workload:
    return _on_images(_torchvision("shufflenet_v2_x1_0"), batch)


def squeezenet(batch: int) -> Workload:
    return _on_images(_torchvision("squeezenet1_1"), batch)


def mobilenet_v3(batch: int) -> Workload:
    return _on_images(_torchvision("mobilenet_v3_large"), batch)


class Segmenter(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(images)["out"]
        return logits


def deeplab_v3(batch: int) -> Workload:
    model = _torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    return _on_images(Segmenter(model), batch, (3, 320, 320))


def r2plus1d(batch: int) -> Workload:
    """A video classifier, on eight frames."""
    return _on_images(_torchvision("r2plus1d_18"), batch, (3, 8, 64, 64))


def regnet_x(batch: int) -> Workload:
    return _on_images(_timm("regnetx_004"), batch)


def ghostnet(batch: int) -> Workload:
    return _on_images(_timm("ghostnet_100"), batch)


def efficientnet_v2(batch: int) -> Workload:
    return _on_images(_timm("tf_efficientnetv2_b0"), batch)


def inception_v3(batch: int) -> Workload:
    return _on_images(_timm("inception_v3"), batch, (3, 299, 299))


def res2net(batch: int) -> Workload:
    return _on_images(_timm("res2net50_26w_4s"), batch)


def mixer(batch: int) -> Workload:
    return _on_images(_timm("mixer_s16_224"), batch)


def poolformer(batch: int) -> Workload:
    return _on_images(_timm("poolformer_s12"), batch)


def levit(batch: int) -> Workload:
    return _on_images(_timm("levit_128s"), batch)


def mobilevit(batch: int) -> Workload:
    return _on_images(_timm("mobilevit_xs"), batch, (3, 256, 256))


def edgenext(batch: int) -> Workload:
    return _on_images(_timm("edgenext_xx_small"), batch, (3, 256, 256))


def pvt_v2(batch: int) -> Workload:
    return _on_images(_timm("pvt_v2_b0"), batch)


def diffusion_unet(batch: int) -> Workload:
    """One denoising step of a narrow Stable Diffusion, on a 32 x 32 latent and 77 tokens."""
    model = _library("diffusers").UNet2DConditionModel(
        block_out_channels=(64, 128, 256),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=256,
        attention_head_dim=2,
    )
    inputs = torch.randn(batch, 4, 32, 32), torch.full((batch,), 50.0), torch.randn(batch, 77, 256)
    return FirstOutput(model, return_dict=False), inputs


def vae_decoder(batch: int) -> Workload:
    """From a 32 x 32 latent to a 128 x 128 image."""
    model = _library("diffusers").AutoencoderKL(
        block_out_channels=(32, 64, 128),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
    )
    return model.decoder, (torch.randn(batch, 4, 32, 32),)


def dit(batch: int) -> Workload:
    """Half the layers of DiT-S/2, on a 32 x 32 latent."""
    model = _library("diffusers").DiTTransformer2DModel(
        num_attention_heads=6, attention_head_dim=64, num_layers=6, sample_size=32
    )
    inputs = torch.randn(batch, 4, 32, 32), torch.full((batch,), 50), torch.full((batch,), 7)
    return FirstOutput(model, return_dict=False), inputs


LIBRARIES: dict[str, Callable[[int], Workload]] = {
    make.__name__: make
    for make in (
        densenet121,
        resnext50,
        shufflenet_v2,
        squeezenet,
        mobilenet_v3,
        deeplab_v3,
        r2plus1d,
        regnet_x,
        ghostnet,
        efficientnet_v2,
        inception_v3,
        res2net,
        mixer,
        poolformer,
        levit,
        mobilevit,
        edgenext,
        pvt_v2,
        diffusion_unet,
        vae_decoder,
        dit,
    )
}


def build(name: str, batch: int = 1) -> Workload:
    torch.manual_seed(0)
    module, inputs = LIBRARIES[name](batch)
    return module.eval().requires_grad_(False), inputs
