"""Tokenizers. Each rewrites text so that its tokens are delimited only by spaces and line ends."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from unicodedata import normalize

import regex

from cbow_gpu.settings.schema import Settings

_normalize_nfc = partial(normalize, "NFC")

# ---- text: Unicode word boundaries (UAX 29), except that Han and Thai runs are not split and a colon always splits.

_INVISIBLE = regex.compile(r"(?V1)[\p{WB=Format}\ufe00-\ufe0f]")  # soft hyphens, direction marks, emoji selectors
_RUN = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\u200c\u200d]*"
_JOINER = (
    r"(?:(?<=[\p{L}\p{M}])['.·\u05f4\u2027](?=\p{L})"  # won't, u.s, col·lecció
    r"|(?<=\d)[.,'\u066c](?=\d)"  # 3.14, 1,000
    r'|(?<=\p{Hebrew})"(?=\p{Hebrew})'
    r"|\p{Pc}+)"  # special_effects, but not the underscores around an _emphasised_ word
)
_TEXT_WORDS = regex.compile(rf"\n|[A-Za-z](?:\+\+|#)(?![\w+#])|{_RUN}(?:{_JOINER}{_RUN})*")
_LISTS_OF_NUMBERS = re.compile(
    r"(?<![^ \n])(?!\d{1,3}(?:,\d\d)*(?:,\d\d\d)+(?:\.\d+)?(?![^ \n]))[^ \n,]*,[^ \n,]*,[^ \n]*"
)
# Clitics are split off, as in king's and l'homme. Otherwise each form would take training examples from its noun.
_POSSESSIVE = re.compile(r"'(?=[sS](?![^ \n]))")
_ELIDED = "c|d|j|l|m|n|s|t|qu|jusqu|lorsqu|puisqu|quoiqu|un|all|dall|dell|nell|sull|quell|quest"
_ELISION = regex.compile(rf"(?i)'(?<=(?<![^ \n])(?:{_ELIDED})')(?=[aeiouyhàâéèêìîòôùûœ])")
_NOT_ALPHANUMERIC_LINE = re.compile(r"(\n[a-zA-Z0-9]*+(?!\n)[^\W_]*+.+)")  # the ASCII class matches faster


def _segment_text(text: str) -> str:
    # Fast path: most chunks are one alphanumeric word. The others, each preceded by its line end, are at odd indices.
    parts = _NOT_ALPHANUMERIC_LINE.split("\n" + text.replace("\N{MODIFIER LETTER APOSTROPHE}", "'"))
    text = _INVISIBLE.sub("", "".join(parts[1::2])).replace("’", "'")
    text = _LISTS_OF_NUMBERS.sub(lambda match: match[0].replace(",", " "), " ".join(_TEXT_WORDS.findall(text)))
    parts[1::2] = ["\n" + line for line in _ELISION.sub(" ", _POSSESSIVE.sub(" ", text)).split("\n")[1:]]
    return "".join(parts)[1:]


# ---- words: runs of letters, marks and digits. Joiners and marks are part of a word only after a letter or digit.

_NOT_WORDS = regex.compile(r"[^\p{L}\p{N}\p{M}\u200c\u200d\n]+")
_STRAY_MARKS = regex.compile(r"(?<![^ \n])[\p{M}\u200c\u200d]+")


def _segment_words(text: str) -> str:
    return _STRAY_MARKS.sub("", _NOT_WORDS.sub(" ", text.replace("\N{SOFT HYPHEN}", "")))


# ---- whitespace and ascii

_SPACES = re.compile(r"[^\S \n]")
_NOT_ASCII_WORDS = regex.compile(r"[^A-Za-z0-9\n]+|(?<![A-Za-z0-9])[A-Za-z0-9](?![A-Za-z0-9])")


def _segment_whitespace(text: str) -> str:
    return _SPACES.sub(" ", text.replace("\ufeff", ""))  # `cat` leaves byte order marks mid-file


def _segment_ascii(text: str) -> str:
    return _NOT_ASCII_WORDS.sub(" ", _normalize_nfc(text))


_SPLITTERS: dict[str, Callable[[str], str]] = {
    "text": _segment_text,
    "words": _segment_words,
    "whitespace": _segment_whitespace,
    "ascii": _segment_ascii,
}
# (prefix, suffix) pairs. An ASCII character is a separator if it tokenizes like a space between each of them.
_PROBE_CONTEXTS = ("ab", "ab"), ("12", "12"), ("אב", "אב"), ("a", " ab"), ("a+", " ab")


@dataclass(frozen=True)
class Tokenizer:
    name: str
    keep_case: bool = False
    stop_words: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: Settings) -> "Tokenizer":
        return cls(settings.tokenizer, settings.keep_case, settings.stop_words)

    def segment_text(self, text: str) -> str:
        """Return the tokens of `text` delimited by spaces, preserving its line ends."""
        text = self.normalize_text(_SPLITTERS[self.name](text))
        if self.stop_words:
            return re.sub(r"[^ \n]+", lambda match: "" if self.is_stop_word(match[0]) else match[0], text)
        return text

    def split_text(self, text: str) -> list[str]:
        return self.segment_text(text).split()

    def normalize_text(self, text: str) -> str:
        """Return `text` in the case and Unicode normal form of this tokenizer's tokens, without segmenting it."""
        if not self.keep_case and self.name != "whitespace":
            text = text.lower()
        if self.name == "text":  # str.lower maps İ to i plus a combining dot
            text = text.replace("’", "'").replace("i\N{COMBINING DOT ABOVE}", "i")
        return _normalize_nfc(text)

    def is_stop_word(self, token: str) -> bool:
        return token.casefold() in self._stop_tokens

    @cached_property
    def separators(self) -> bytes:
        """The ASCII characters at which text can be split without changing its tokens."""
        split = Tokenizer(self.name).split_text
        return bytes(
            code
            for code in range(1, 128)
            if all(split(f"{before}{code:c}{after}") == split(f"{before} {after}") for before, after in _PROBE_CONTEXTS)
        )

    @property
    def joiners(self) -> bytes:
        """The ASCII characters that are separators except inside a word, such as the period in 3.14."""
        return b".,'\"" if self.name == "text" else b""

    @cached_property
    def _stop_tokens(self) -> frozenset[str]:
        """The case-folded tokens of `stop_words`. A stop word such as it's contributes each of its tokens."""
        split = Tokenizer(self.name, self.keep_case).split_text
        return frozenset(token.casefold() for word in self.stop_words for token in split(word))
