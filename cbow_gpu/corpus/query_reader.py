"""Tokenization of short texts, such as queries, with the settings of a model's training corpus."""

from collections.abc import Iterable
from dataclasses import dataclass

from cbow_gpu.corpus.events.sets import split_line
from cbow_gpu.corpus.text.phrases import format_phrase, join_query_phrases
from cbow_gpu.corpus.tokenizers import Tokenizer
from cbow_gpu.settings.schema import Settings


@dataclass(frozen=True)
class QueryReader:
    tokenizer: Tokenizer
    phrases: frozenset[tuple[str, str]] = frozenset()
    separator: str = ""

    @classmethod
    def from_settings(cls, settings: Settings, phrases: Iterable[tuple[str, str]] = ()) -> "QueryReader":
        return cls(Tokenizer.from_settings(settings), frozenset(phrases), settings.separator)

    def split_words(self, text: str) -> list[str]:
        words = split_line(text, self.separator) if self.separator else self.tokenizer.split_text(text)
        return join_query_phrases(words, self.phrases) if self.phrases else words

    def normalize_query(self, query: str) -> str:
        """Return `query` in the corpus's case and Unicode normal form, or unchanged if it is not one word or phrase.

        Punctuation is not removed, since that would change the word: C++ must not become c.
        """
        words, parts = self.split_words(query), self.tokenizer.normalize_text(query).split()
        if len(words) == 1 and len(parts) == 2:
            return words[0] if words[0] == format_phrase(*parts) else query
        return parts[0] if len(parts) == 1 else query
