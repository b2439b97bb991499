"""Each family's real architecture, small and with random weights."""

import torch
import transformers as hf

_CONVOLUTIONAL = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "conv_dim": (16,) * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
_LARGE_STYLE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}


def whisper_config(width, layers, heads):
    return hf.WhisperConfig(
        d_model=width,
        encoder_layers=layers,
        encoder_attention_heads=heads,
        encoder_ffn_dim=4 * width,
        decoder_layers=1,
        decoder_attention_heads=heads,
        decoder_ffn_dim=8,
        vocab_size=8,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
        decoder_start_token_id=0,
        begin_suppress_tokens=None,
    )


CONFIGS = {
    "whisper": whisper_config(32, 3, 2),
    "wav2vec2": hf.Wav2Vec2Config(**_CONVOLUTIONAL),
    "wav2vec2-norm-first": hf.Wav2Vec2Config(**_CONVOLUTIONAL, **_LARGE_STYLE),
    "wavlm": hf.WavLMConfig(**_CONVOLUTIONAL),
    "wavlm-norm-first": hf.WavLMConfig(**_CONVOLUTIONAL, **_LARGE_STYLE),
}


def extractor_for(config):
    whisper = config.model_type == "whisper"
    return hf.WhisperFeatureExtractor() if whisper else hf.Wav2Vec2FeatureExtractor()


def save_checkpoint(folder, family, seed=0):
    torch.manual_seed(seed)
    model = hf.AutoModel.from_config(CONFIGS[family])
    # Fresh biases are zero, norms are one and attention is flat, which would hide mistakes.
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    extractor_for(model.config).save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def stock_outputs(model, extractor, samples):
    """Each layer's output for one clip, from transformers' own forward pass."""
    inputs = extractor(samples, sampling_rate=16_000, padding="longest", return_tensors="pt")
    if model.config.model_type != "whisper":
        result = model(inputs.input_values, output_hidden_states=True)
    else:
        encoder, frames = model.encoder, inputs.input_features.shape[-1] // 2
        table = encoder.embed_positions
        encoder.config.max_source_positions = frames
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(table.weight[:frames])
        result = encoder(inputs.input_features, output_hidden_states=True)
        encoder.embed_positions = table
    return [state[0] for state in (*result.hidden_states[1:-1], result.last_hidden_state)]
