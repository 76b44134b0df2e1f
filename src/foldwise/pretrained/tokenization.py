"""A pretrained checkpoint's tokenizer, and its special tokens."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from foldwise.core.errors import UsageError
from foldwise.core.torch_process import call_in_torch_process
from foldwise.pretrained.checkpoints import TOKENIZER_FILES, resolve_checkpoint
from foldwise.pretrained.config import STATIC_MODEL_TYPE, is_decoder, read_config

NO_TOKEN = -1


class SpecialTokens(NamedTuple):
    start_id: int  # CLS or BOS, or `NO_TOKEN` if a decoder's tokenizer adds neither
    end_id: int  # SEP or EOS, or NO_TOKEN
    second_segment_id: int  # the token type of a pair's second text
    separator_ids: list[int]  # the token ids inserted between two fields


def load_tokenizer(name: str) -> Any:
    """Return the checkpoint's `tokenizers.Tokenizer`, without padding or truncation."""
    return _load_cached_tokenizer(resolve_checkpoint(name))


def get_special_tokens(name: str) -> SpecialTokens:
    directory = resolve_checkpoint(name)
    tokenizer, config = _load_cached_tokenizer(directory), read_config(directory)
    special_ids = tokenizer.encode("").ids
    if is_decoder(config) or config.get("model_type") == STATIC_MODEL_TYPE:
        added_mask = tokenizer.encode("a").special_tokens_mask
        separator_ids = tokenizer.encode("\n\n", add_special_tokens=False).ids
        start_id, end_id = (special_ids[side] if special_ids and added_mask[side] else NO_TOKEN for side in (0, -1))
        return SpecialTokens(start_id, end_id, 0, separator_ids)
    if len(special_ids) != 2:
        raise UsageError(f"The tokenizer in {directory} does not add a token before and after a text, as encoders do.")
    pair = tokenizer.encode("", "")
    return SpecialTokens(special_ids[0], special_ids[1], pair.type_ids[-1], pair.ids[1:-1])


@cache
def _load_cached_tokenizer(directory: Path) -> Any:
    from tokenizers import Tokenizer

    if (directory / TOKENIZER_FILES[0]).is_file():
        tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILES[0]))
    else:
        tokenizer = Tokenizer.from_str(call_in_torch_process(_convert_tokenizer, directory.resolve()))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _convert_tokenizer(directory: Path) -> str:
    """Return the content of tokenizer.json for a SentencePiece model or a vocabulary file."""
    from transformers import AutoTokenizer

    return str(AutoTokenizer.from_pretrained(directory, trust_remote_code=False).backend_tokenizer.to_str())
