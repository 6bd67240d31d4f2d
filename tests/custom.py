"""Classes that imitate the custom tokenizers that models publish, over real vocabularies."""

from functools import cache

import sentencepiece
import tiktoken
import transformers

from tests import real

SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


@cache
def get_byte_alphabet():
    """Return GPT-2's character for each byte."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    unprintable = [byte for byte in range(256) if byte not in printable]
    return {byte: chr(byte) for byte in printable} | {
        byte: chr(256 + index) for index, byte in enumerate(unprintable)
    }


@cache
def create_encoding(size=20_000):
    """Return Llama 3's first `size` ranks, followed by `SPECIALS`."""
    full_encoding = real.load_llama3()
    ranks = {token: rank for token, rank in full_encoding._mergeable_ranks.items() if rank < size}
    specials = {text: len(ranks) + index for index, text in enumerate(SPECIALS)}
    return tiktoken.Encoding(
        "custom", pat_str=full_encoding._pat_str, mergeable_ranks=ranks, special_tokens=specials
    )


class TiktokenBasedTokenizer(transformers.PreTrainedTokenizer):
    def __init__(self, size=20_000, **options):
        self.size = size
        self.tokens = [
            self.convert_bytes_to_token(create_encoding(size).decode_single_token_bytes(token_id))
            for token_id in range(size)
        ] + SPECIALS
        self.ids = {token: token_id for token_id, token in enumerate(self.tokens)}
        super().__init__(clean_up_tokenization_spaces=False, **options)

    def convert_bytes_to_token(self, data):
        return data

    @property
    def vocab_size(self):
        return len(self.tokens)

    def get_vocab(self):
        return dict(self.ids)

    def _tokenize(self, text):
        return [self.tokens[token_id] for token_id in create_encoding(self.size).encode_ordinary(text)]

    def _convert_token_to_id(self, token):
        return self.ids.get(token)

    def _convert_id_to_token(self, index):
        return self.tokens[index]

    def encode(self, text, **options):
        return create_encoding(self.size).encode_ordinary(text)


class LikeQwen(TiktokenBasedTokenizer):
    """Tokens are bytes. `_decode` skips every id from the first special on; `all_special_ids` is empty."""

    def _decode(self, token_ids, skip_special_tokens=False, **options):
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        return create_encoding(self.size).decode(
            [token_id for token_id in ids if token_id < self.size or not skip_special_tokens]
        )


class LikeGLM(TiktokenBasedTokenizer):
    def __init__(self):
        super().__init__(eos_token=SPECIALS[0], pad_token=SPECIALS[1], bos_token=SPECIALS[2])

    def convert_tokens_to_string(self, tokens):
        return b"".join(token.encode() if isinstance(token, str) else token for token in tokens).decode(
            errors="replace"
        )


class LikeKimi(LikeGLM):
    """Tokens are in GPT-2's alphabet. Without options, `decode` calls tiktoken directly."""

    def convert_bytes_to_token(self, data):
        return "".join(map(get_byte_alphabet().get, data))

    def decode(self, token_ids, **options):
        return super().decode(token_ids, **options) if options else create_encoding().decode(token_ids)

    def convert_tokens_to_string(self, tokens):
        return create_encoding().decode([self.ids[token] for token in tokens])


class LikeBaichuan(transformers.PreTrainedTokenizer):
    """sentencepiece decodes the runs between special tokens, and a space precedes each special token."""

    def __init__(self):
        self.model = real.load_mistral_processor()
        names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
        super().__init__(clean_up_tokenization_spaces=False, **names)

    @property
    def vocab_size(self):
        return len(self.model)

    def get_vocab(self):
        return {self.model.id_to_piece(token_id): token_id for token_id in range(len(self.model))}

    def _tokenize(self, text):
        return self.model.encode(text, out_type=str)

    def _convert_token_to_id(self, token):
        return self.model.piece_to_id(token)

    def _convert_id_to_token(self, index):
        return self.model.id_to_piece(index)

    def convert_tokens_to_string(self, tokens):
        text, run, specials = "", [], self.all_special_tokens
        for token in tokens:
            if token in specials:
                text, run = text + " " * bool(run) + self.model.decode(run) + token, []
            else:
                run.append(token)
        return text + self.model.decode(run)


class LikeInternLM(LikeBaichuan):
    """Always applies cleanup, then prepends a space and removes it again."""

    def convert_tokens_to_string(self, tokens):
        return (" " + real.apply_cleanup(super().convert_tokens_to_string(tokens)))[1:]


class LikeChatGLM(LikeBaichuan):
    """The role tokens follow the model's last piece, and are never skipped."""

    roles = ("[gMASK]", "sop", "<|user|>")

    @property
    def vocab_size(self):
        return len(self.model) + len(self.roles)

    def _convert_id_to_token(self, index):
        return (
            self.roles[index - len(self.model)]
            if index >= len(self.model)
            else super()._convert_id_to_token(index)
        )

    def convert_tokens_to_string(self, tokens):
        return self.model.decode_pieces(tokens)


def create_pooled_tokenizer(tokenizer):
    """Imitate vLLM's tokenizer pool: a class created at run time, whose methods only delegate."""
    base = type(tokenizer)

    class PooledTokenizer(base):
        def decode(self, *args, **kwargs):
            return base.decode(self, *args, **kwargs)

        def batch_decode(self, *args, **kwargs):
            return base.batch_decode(self, *args, **kwargs)

        def __reduce__(self):
            return _unpickle_pooled_tokenizer, (base, vars(self))

    tokenizer.__class__ = PooledTokenizer
    return tokenizer


def _unpickle_pooled_tokenizer(base, state):
    tokenizer = base.__new__(base)
    vars(tokenizer).update(state)
    return create_pooled_tokenizer(tokenizer)


class UppercaseProcessor(sentencepiece.SentencePieceProcessor):
    def decode(self, ids):
        return super().decode(ids).upper()
