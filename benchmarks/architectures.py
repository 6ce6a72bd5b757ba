"""How many architectures of torchvision, timm and transformers convert from .pt2, judged by PyTorch's own outputs.

Their weights are seeded random numbers. Needs those three libraries, and downloads nothing.
"""

import argparse
import collections
import os
import sys
import warnings
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", ORT_DISABLE_TELEMETRY="1")

import measure
import numpy as np
import timm
import torch
import torchvision
import transformers

import tensorferry

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support import run_onnx, run_tflite

TOLERANCE = 2e-3
"""Of an output's largest number."""
TORCHVISION = """
    densenet121 googlenet mnasnet0_5 regnet_y_400mf resnet18 shufflenet_v2_x0_5 squeezenet1_1 fcn_resnet50
    deeplabv3_mobilenet_v3_large r2plus1d_18 s3d raft_small swin_v2_t maxvit_t
"""
TIMM = """
    beit_base_patch16_224 cait_xxs24_224 coat_lite_tiny convit_tiny convmixer_768_32 convnextv2_atto crossvit_tiny_240
    davit_tiny deit_tiny_distilled_patch16_224 dla34 eca_halonext26ts edgenext_xx_small efficientformerv2_s0
    efficientvit_b0 efficientvit_m0 eva02_tiny_patch14_224 fastvit_t8 focalnet_tiny_srf gcvit_xxtiny ghostnetv2_100
    gmlp_ti16_224 hgnetv2_b0 hiera_tiny_224 inception_next_atto lambda_resnet26t levit_128s mambaout_femto
    mobilenetv4_hybrid_medium mobileone_s0 mobilevitv2_050 mvitv2_tiny nest_tiny nf_regnet_b0 pit_ti_224 poolformer_s12
    pvt_v2_b0 repvit_m0_9 resnest14d rexnet_100 sequencer2d_s skresnet18 tf_efficientnet_lite0 tiny_vit_5m_224
    twins_svt_small volo_d1_224 xcit_nano_12_p16_224
"""
TEXT = """
    albert bloom convbert deberta-v2 distilbert electra falcon gemma2 gpt2 gpt_neox gptj mistral mobilebert modernbert
    mpnet opt phi3 qwen3 roberta roformer squeezebert
"""
SEQUENCE_TO_SEQUENCE = "bart marian t5"
IMAGES = "clip_vision_model dinov2 mobilevitv2 segformer siglip_vision_model yolos"
SOUND = "hubert wav2vec2 wavlm"
SMALL = {
    **dict.fromkeys(("hidden_size", "embedding_size", "true_hidden_size", "pooler_hidden_size"), 64),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "hidden_dim", "d_ff"), 96),
    **dict.fromkeys(("num_hidden_layers", "decoder_layers", "num_decoder_layers", "num_key_value_heads"), 2),
    **dict.fromkeys(("num_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1),
    "vocab_size": 200,
    "decoder_vocab_size": 200,
    "head_dim": 16,
    "rotary_dim": 8,
    "word_embed_proj_dim": 64,
    "use_cache": False,
    "intra_bottleneck_size": 64,
    "conv_dim": (32,) * 7,
}


class FirstResult(torch.nn.Module):
    def __init__(self, net, keywords=()):
        super().__init__()
        self.net, self.keywords = net, keywords

    def forward(self, *inputs):
        results = self.net(**dict(zip(self.keywords, inputs, strict=True))) if self.keywords else self.net(*inputs)
        return torch.utils._pytree.tree_leaves(results)[0]


def from_torchvision(name):
    options = {"weights_backbone": None} if name.startswith(("fcn", "deeplab")) else {}
    net = torchvision.models.get_model(name, **options)
    if name.startswith("raft"):
        return FirstResult(net), (torch.randn(1, 3, 128, 128), torch.randn(1, 3, 128, 128))
    shape = {"r2plus1d_18": (4, 32, 32), "s3d": (16, 224, 224), "maxvit_t": (224, 224)}.get(name, (96, 96))
    return FirstResult(net), (torch.randn(1, 3, *shape),)


def from_timm(name):
    options = {"depth": 2} if name.startswith(("beit", "cait", "eva")) else {}
    net = timm.create_model(name, num_classes=10, **options)
    return FirstResult(net), (torch.randn(1, *net.pretrained_cfg["input_size"]),)


def from_transformers(name):
    usual = transformers.AutoConfig.for_model(name)
    settings = {key: size for key, size in SMALL.items() if key in {*vars(usual), *usual.attribute_map}}
    if name == "segformer":
        settings = {}
    net = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings))
    if name in IMAGES.split():
        return FirstResult(net), (torch.randn(1, 3, 224, 224),)
    if name in SOUND.split():
        return FirstResult(net), (torch.randn(1, 4000),)
    inputs = {"input_ids": torch.randint(2, 200, (1, 16)), "attention_mask": (torch.arange(16) < 13).long()[None]}
    if name in SEQUENCE_TO_SEQUENCE.split():
        inputs["decoder_input_ids"] = torch.randint(2, 200, (1, 5))
    return FirstResult(net, tuple(inputs)), tuple(inputs.values())


LIBRARIES = {
    "torchvision": (from_torchvision, TORCHVISION),
    "timm": (from_timm, TIMM),
    "transformers": (from_transformers, f"{TEXT} {SEQUENCE_TO_SEQUENCE} {IMAGES} {SOUND}"),
}


def as_if_trained(module, inputs):
    """Fresh norms and layer scales let signals die out, which would hide a fault."""
    for parameter in module.parameters():
        if parameter.squeeze().ndim <= 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    norms = [norm for norm in module.modules() if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm)]
    if norms:
        for norm in norms:
            norm.train().momentum = 0.9
        module(*(torch.randn(3, *x.shape[1:]) for x in inputs))
    module.eval()


def export(build, name, path, is_decomposed):
    torch.manual_seed(0)
    module, inputs = build(name)
    as_if_trained(module.eval().requires_grad_(False), inputs)
    expected = module(*inputs)
    program = torch.export.export(module, inputs)
    torch.export.save(program.run_decompositions() if is_decomposed else program, path)
    np.savez(path.with_suffix(".npz"), *inputs, expected)


def outcome(path, target, run):
    *inputs, expected = np.load(path.with_suffix(".npz")).values()
    written = path.with_suffix(f".{target}")
    try:
        tensorferry.convert(path, written)
    except tensorferry.TensorferryError as error:
        print(f"{path.stem} to {target}: {str(error)[:600]}", flush=True)
        return "refused"
    error = np.abs(run(written, inputs)[0] - expected).max() / np.abs(expected).max()
    written.unlink()
    if not error <= TOLERANCE:
        print(f"{path.stem} to {target} is off by {error:.2g}", flush=True)
        return "wrong"
    return "right"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the exported files, which are used again")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--decomposed", action="store_true", help="after run_decompositions()")
    arguments, counts = parser.parse_args(), collections.defaultdict(collections.Counter)
    arguments.folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    for library, (build, names) in LIBRARIES.items():
        for name in (name for name in names.split() if name in arguments.names or not arguments.names):
            path = arguments.folder / f"{name}{'-decomposed' * arguments.decomposed}.pt2"
            try:
                if not path.with_suffix(".npz").exists():
                    export(build, name, path, arguments.decomposed)
            except Exception as error:
                print(f"PyTorch does not export {name}: {str(error)[:200]}", flush=True)
                continue
            for target, run in {"onnx": run_onnx, "tflite": run_tflite}.items():
                counts[library, target][outcome(path, target, run)] += 1
    rows = ([*key, *(count[kind] for kind in ("right", "refused", "wrong"))] for key, count in counts.items())
    measure.print_table(["Library", "Target", "Right", "Refused", "Wrong"], rows)
