"""Writes the test model: a one-layer llama whose weights are set, not trained.

It answers "Hello from the tiny model.", a word for each token. While its prompt holds "/tool"
more often than it holds tool calls, it calls a tool instead.

The embedding of a token says which word of the reply it is, and the output layer ranks what may
follow. The one attention head averages +1 for each "/tool" and -1 for each call. Under a grammar
the ranking falls back on what closes a JSON value, so the arguments of a call always end.
"""

import itertools
import string
import sys
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

WIDTH = 32
START, END, CALL, END_CALL, ASK = "<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>", "/tool"
# No prompt is split into these tokens, because the vocabulary lacks the pieces that would merge into them.
REPLY = ["Hello", "▁from", "▁the▁tiny", "▁model."]
FALLBACKS = [END, '"', "}", "]", CALL, END_CALL, ",", "1"]

# The dimensions of an embedding.
OTHER, COUNTED, SIGN, PENDING, IN_TEXT, FIRST_WORD = range(6)


def vocabulary() -> dict[str, gguf.TokenType]:
    """Returns bytes and pairs of letters, which make about one token of every two characters of English."""
    letters = "▁" + string.ascii_lowercase
    pieces = [*letters, *map("".join, itertools.product(letters, repeat=2)), *string.punctuation, "1", *REPLY]
    return {
        "<unk>": gguf.TokenType.UNKNOWN,
        **dict.fromkeys([START, END], gguf.TokenType.CONTROL),
        **dict.fromkeys([CALL, END_CALL, ASK], gguf.TokenType.USER_DEFINED),
        **{f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)},
        **dict.fromkeys(pieces, gguf.TokenType.NORMAL),
    }


def tensors(tokens: list[str]) -> dict[str, NDArray[np.float32]]:
    embedding, output = np.zeros((2, len(tokens), WIDTH), np.float32)
    query, key, value, mixed, unused = np.zeros((5, WIDTH, WIDTH), np.float32)
    index = tokens.index

    embedding[:, OTHER] = 1
    for rank, token in enumerate(FALLBACKS):
        output[index(token), OTHER] = 20 - 2 * rank
    output[index(REPLY[0]), OTHER] = 25
    for n, (word, following) in enumerate([*itertools.pairwise([*REPLY, END]), (END_CALL, END)]):
        embedding[index(word), FIRST_WORD + n] = 1
        output[index(following), FIRST_WORD + n] = 50
        output[index(REPLY[0]), FIRST_WORD + n] = -50

    embedding[index(ASK), [COUNTED, SIGN]] = 1, 1
    embedding[index(CALL), [COUNTED, SIGN]] = 1, -1
    query[-1, OTHER] = key[-1, COUNTED] = 4  # rotary positions leave the last dimension almost still
    value[SIGN, SIGN] = 1
    mixed[PENDING, SIGN] = 0.1
    output[index(CALL), PENDING] = 5000
    embedding[[index(token) for token in [*REPLY, '"', END_CALL]], IN_TEXT] = 1
    output[index(CALL), IN_TEXT] = -5000

    norm = np.ones(WIDTH, np.float32)
    block = {"attn_norm": norm, "attn_q": query, "attn_k": key, "attn_v": value, "attn_output": mixed}
    block |= {"ffn_norm": norm, "ffn_gate": unused, "ffn_up": unused, "ffn_down": unused}
    return {"token_embd": embedding, "output_norm": norm, "output": output} | {
        f"blk.0.{name}": tensor for name, tensor in block.items()
    }


def write(path: str) -> None:
    tokens = vocabulary()
    model = gguf.GGUFWriter(path, "llama")
    model.add_context_length(1 << 18)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(WIDTH)
    model.add_block_count(1)
    model.add_head_count(1)
    model.add_rope_freq_base(1e12)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(list(tokens))
    model.add_token_types(list(tokens.values()))
    model.add_token_scores([0.0] * len(tokens))
    model.add_bos_token_id(list(tokens).index(START))
    model.add_eos_token_id(list(tokens).index(END))
    model.add_add_bos_token(False)
    model.add_add_space_prefix(False)
    model.add_chat_template(Path(__file__).with_name("template.jinja").read_text())
    for name, tensor in tensors(list(tokens)).items():
        model.add_tensor(f"{name}.weight", tensor)
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


if __name__ == "__main__":
    write(sys.argv[1])
