"""Small random models, built by transformers, in which every parameter has an effect."""

import copy

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

VOCABULARY = 301
BYTE_TOKENS = sorted(ByteLevel.alphabet())
END_TOKEN = "<|endoftext|>"
ADDED_TOKENS = [END_TOKEN, *(f"<|{i}|>" for i in range(len(BYTE_TOKENS) + 1, VOCABULARY - 1))]
TOKENS = [*BYTE_TOKENS, "ab", *ADDED_TOKENS]
MERGES = [("a", "b")]
END = TOKENS.index(END_TOKEN)

PLAIN = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
    "bos_token_id": None,
    "eos_token_id": END,
}

HYBRID = PLAIN | {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": PLAIN["rope_parameters"]
    | {"partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2], "mrope_interleaved": True},
}

MOE = {key: value for key, value in HYBRID.items() if key != "intermediate_size"} | {
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": 256,
}

VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "patch_size": 4}

# Other matrices keep the scale of their input. Each layer adds less than the embedding holds, or
# else the model would be chaotic, and would magnify rounding as no trained one does.
GAINS = {"embed_tokens": 2, "lm_head": 2, "o_proj": 0.3, "out_proj": 0.1, "down_proj": 0.1}

# The prefix of each family's classes, and its configuration.
FAMILIES = {
    "dense": ("Qwen3_5", HYBRID),
    "moe": ("Qwen3_5Moe", MOE),
    "qwen3": ("Qwen3", PLAIN | {"head_dim": 64}),
    "qwen2": ("Qwen2", PLAIN),
    "llama": ("Llama", PLAIN),
}


def build(family, rope=None, vision=False, dtype=torch.bfloat16, **changes):
    """A float32 model whose weights `dtype` holds exactly. `rope` adds to rope_parameters."""
    prefix, fields = FAMILIES[family]
    fields = copy.deepcopy(fields | changes)
    fields["rope_parameters"] |= rope or {}
    if vision:
        model_class = getattr(transformers, f"{prefix}ForConditionalGeneration")
        config = model_class.config_class(
            text_config=fields,
            vision_config=VISION | {"out_hidden_size": fields["hidden_size"]},
            tie_word_embeddings=fields.get("tie_word_embeddings", False),
        )
    else:
        model_class = getattr(transformers, f"{prefix}ForCausalLM")
        config = model_class.config_class(**fields)

    torch.manual_seed(0)
    model = model_class(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.copy_(random_values(name, parameter).to(dtype))
    return model


def random_values(name, initial):
    noise = torch.randn_like(initial)
    gain = next((gain for part, gain in GAINS.items() if part in name), 1)
    if name.endswith("A_log"):
        return noise - 2  # Some heads forget in a few tokens and some in a hundred.
    if name.endswith("bias"):
        return 0.5 * gain * noise
    if initial.ndim == 1:
        return initial + 0.3 * noise  # A norm starts at 0 or 1, whichever leaves its input alone.
    return gain * noise / initial.shape[-1] ** 0.5


def save(model, folder, dtype=torch.bfloat16, **options):
    """Saves the model as transformers does, with a tokenizer that has a token for every row."""
    copy.deepcopy(model).to(dtype).save_pretrained(folder, **options)
    vocabulary = {token: id_ for id_, token in enumerate(TOKENS[:END])}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=MERGES)
    tokenizer.add_tokens(ADDED_TOKENS, special_tokens=True)
    tokenizer.save_pretrained(folder)
    return folder
