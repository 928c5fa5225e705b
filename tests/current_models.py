"""Tiny models of current families: mixtures of experts, hybrids and multimodal ones."""

import torch
import transformers
from tiny_models import VOCABULARY, WIDTH

TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "intermediate_size": 64,
    "initializer_range": 0.2,
    "pad_token_id": 1,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "image_size": 28, "patch_size": 14}
# As many blocks as the text model has, so that the wrong list would fit too.
VISION_BLOCKS = VISION | {"num_hidden_layers": 4, "num_attention_heads": 2}
EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 4, "moe_intermediate_size": 16}
ROPE = {"rope_type": "default", "rope_theta": 1e4}
CONFIGS = {
    "qwen3_moe": TEXT | EXPERTS,
    "lfm2": TEXT | {"layer_types": ["conv", "full_attention"] * 2},
    "gpt_oss": TEXT | EXPERTS | {"sliding_window": 6},
    "gemma3": {"text_config": TEXT | {"sliding_window": 6}, "vision_config": VISION_BLOCKS},
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral"},
        "vision_config": VISION_BLOCKS | {"model_type": "pixtral"},
    },
    "qwen3_vl": {
        "text_config": TEXT | {"rope_parameters": ROPE | {"mrope_section": [2, 1, 1]}},
        "vision_config": VISION | {"depth": 4, "num_heads": 2, "out_hidden_size": WIDTH},
    },
    "mllama": {
        "text_config": TEXT | {"cross_attention_layers": [1, 3], "rope_parameters": ROPE},
        "vision_config": VISION_BLOCKS
        | {"num_global_layers": 1, "intermediate_layers_indices": [0], "vision_output_dim": 32},
    },
}


def build(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    is_multimodal = "vision_config" in CONFIGS[kind]
    auto = "AutoModelForImageTextToText" if is_multimodal else "AutoModelForCausalLM"
    return getattr(transformers, auto).from_config(config).eval()
