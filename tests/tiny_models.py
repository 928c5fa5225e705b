"""Tiny models with random weights, and tokenisers that need no download."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

N_LAYERS = 3
WIDTH = 32
VOCABULARY = 400
CORPUS = [
    "The city of Paris is in France. The city of Lima is not in Peru.",
    "93 is larger than 36. 14 is smaller than 70. A robin is a kind of bird.",
    "Returning a lost wallet is morally good. The symbol for oxygen is O.",
]
LLAMA_LIKE = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
# Each architecture's own settings, and the name of its list of blocks.
ARCHITECTURES = {
    "llama": (LLAMA_LIKE, "layers"),
    "qwen2": (LLAMA_LIKE, "layers"),
    "mistral": (LLAMA_LIKE | {"sliding_window": 8}, "layers"),
    "gemma2": (LLAMA_LIKE | {"sliding_window": 8}, "layers"),
    "gpt_neox": ({"intermediate_size": 48}, "layers"),
    "gpt2": ({}, "h"),
    "bloom": ({}, "h"),
    "mpt": ({}, "blocks"),
    "gpt_neo": ({"attention_types": [[["local"], N_LAYERS]], "window_size": 24}, "h"),
}
OTHERS = {"gpt_oss": LLAMA_LIKE | {"intermediate_size": 32, "num_local_experts": 4}}
SPECIALS = ["<s>", "</s>"]


@cache
def _trained_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 10,
        special_tokens=SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer.to_str()


def tiny_tokenizer(template="$A", **options):
    """A byte-level tokeniser with no pad token. `template` adds special tokens: "<s> $A"."""
    tokenizer = Tokenizer.from_str(_trained_tokenizer())
    tokenizer.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[(token, index) for index, token in enumerate(SPECIALS)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", **options
    )


def tiny_model(architecture="llama", seed=0, **settings):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=VOCABULARY,
        hidden_size=settings.pop("hidden_size", WIDTH),
        num_hidden_layers=settings.pop("num_hidden_layers", N_LAYERS),
        num_attention_heads=4,
        max_position_embeddings=settings.pop("max_position_embeddings", 256),
        # Large enough that context and position visibly change every state.
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=None,
        **(OTHERS.get(architecture) or ARCHITECTURES[architecture][0]) | settings,
    )
    return AutoModelForCausalLM.from_config(config).eval()


def save_tiny(folder, model=None, tokenizer=None):
    (model or tiny_model()).save_pretrained(folder)
    (tokenizer or tiny_tokenizer()).save_pretrained(folder)
    return str(folder)


def save_adapter(folder, base, seed=0, task_type="CAUSAL_LM", **options):
    """A LoRA adapter with random weights, for the model in the folder `base`."""
    from peft import LoraConfig, get_peft_model

    model = AutoModelForCausalLM.from_pretrained(base)
    model = model.model if task_type == "FEATURE_EXTRACTION" else model
    torch.manual_seed(seed)
    config = LoraConfig(r=2, task_type=task_type, init_lora_weights=False, **options)
    adapted = get_peft_model(model, config).eval()
    adapted.save_pretrained(folder)
    return adapted
