"""Writes a one-layer Llama with random weights in GGUF, so that tests need no download.

It reads any text, byte by byte, and at temperature 0 answers with note names and never stops.
"""

import random
import struct
from collections.abc import Sequence
from pathlib import Path

WIDTH = 32
CONTEXT = 32768
ALIGNMENT = 32
NOTES = ["do", "re", "mi", "fa", "sol", "la", "ti", "ut"]

INT32, UINT32, FLOAT32, STRING, ARRAY = 5, 4, 6, 8, 9  # GGUF's types of value
NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6  # llama.cpp's types of token

Scalar = int | float | str
Matrix = list[list[float]]


def scalar(value: Scalar) -> bytes:
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack("<i" if isinstance(value, int) else "<f", value)


def typed(value: Scalar | Sequence[Scalar]) -> bytes:
    if isinstance(value, int | float | str):
        kind = {int: UINT32, float: FLOAT32, str: STRING}[type(value)]
        return struct.pack("<I", kind) + scalar(value)
    kind = {int: INT32, float: FLOAT32, str: STRING}[type(value[0])]
    return struct.pack("<IIQ", ARRAY, kind, len(value)) + b"".join(map(scalar, value))


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def gguf(settings: dict[str, Scalar | Sequence[Scalar]], tensors: dict[str, Matrix]) -> bytes:
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings))
    head += b"".join(scalar(key) + typed(value) for key, value in settings.items())
    data = b""
    for name, rows in tensors.items():
        shape = [len(rows[0])] + ([len(rows)] if len(rows) > 1 else [])
        head += scalar(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(data))
        data += padded(b"".join(struct.pack(f"<{len(row)}f", *row) for row in rows))
    return padded(head) + data


def write(path: Path) -> None:
    chance = random.Random(1)

    def noise(rows: int) -> Matrix:
        return [[chance.gauss(0, 0.3) for _ in range(WIDTH)] for _ in range(rows)]

    tokens = {"<unk>": UNKNOWN, "<s>": CONTROL, "</s>": CONTROL}
    tokens |= {f"<0x{byte:02X}>": BYTE for byte in range(256)}
    silent = [[0.0] * WIDTH] * len(tokens)
    tokens |= {f"\u2581{note}": NORMAL for note in NOTES}
    # Notes come in opposite pairs, so one always outscores the other tokens, which score 0.
    half = noise(len(NOTES) // 2)
    output = silent + half + [[-weight for weight in row] for row in half]

    tensors = {"token_embd.weight": noise(len(tokens)), "output.weight": output}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[f"{name}.weight"] = [[1.0] * WIDTH]
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}.weight"] = noise(WIDTH)
    settings: dict[str, Scalar | Sequence[Scalar]] = {
        "general.architecture": "llama",
        "llama.block_count": 1,
        "llama.context_length": CONTEXT,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.attention.head_count": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-6,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(tokens),
        "tokenizer.ggml.token_type": list(tokens.values()),
    }
    path.write_bytes(gguf(settings, tensors))
