"""`Vectors`: the queries of the package `vectors`, with evaluation, alignment, plots, export and pickling."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cbow_gpu.evaluation.metrics import Score
from cbow_gpu.evaluation.word_similarity import MAX_VOCABULARY, evaluate_analogies, evaluate_pairs
from cbow_gpu.io import files
from cbow_gpu.io.keys import Key
from cbow_gpu.model import pickling
from cbow_gpu.runtime import terminal
from cbow_gpu.runtime.backend import select_backend
from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.settings.schema import Format
from cbow_gpu.settings.validation import validate_count
from cbow_gpu.vectors import all_pairs, comparison, composers, plots, similarities, writing
from cbow_gpu.vectors.matrix import Matrix

log = logging.getLogger(__name__)


class Vectors(similarities.Similarities):
    """Keys (words or items) and their vectors. Method and attribute names follow gensim's KeyedVectors."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.build_reduction(
            "vectors",
            words=list(self._keys),
            vectors=self.read_only,
            counts=self.counts,
            reader=self._reader and pickling.serialize_reader(self._reader),
            composer=self._composer and pickling.serialize_composer(self._composer),
        )

    def evaluate_word_analogies(
        self, analogies: files.StrPath, restrict_vocab: int = MAX_VOCABULARY, device: str = "cpu"
    ) -> Score:
        """Score the vectors on word analogies.

        Parameters
        ----------
        analogies
            A file of `: section` lines and `a b c d` questions.
        restrict_vocab
            The number of most frequent words to use.
        device
            "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        Score
            The accuracy, in total and for each section.
        """
        rows = similarities.slice_first_rows(restrict_vocab)
        return evaluate_analogies(select_backend(device), Path(analogies), self._keys[rows], self.read_only[rows])

    def evaluate_word_pairs(
        self, pairs: files.StrPath, restrict_vocab: int = MAX_VOCABULARY, device: str = "cpu"
    ) -> Score:
        """Score the vectors on rated word pairs.

        Parameters
        ----------
        pairs
            A file of `word word rating` lines.
        restrict_vocab, device
            As in `evaluate_word_analogies`.

        Returns
        -------
        Score
            Spearman's rho between the ratings and the cosines.
        """
        rows = similarities.slice_first_rows(restrict_vocab)
        return evaluate_pairs(select_backend(device), Path(pairs), self._keys[rows], self.read_only[rows])

    def aligned_to(self, other: Any) -> "Vectors":
        """Rotate the vectors into another space, so as to best match the frequent keys that the two share.

        Parameters
        ----------
        other
            A model, or its vectors.

        Returns
        -------
        Vectors
            New vectors, with the dimension of `other`.
        """
        rotation = comparison.compute_rotation(self, getattr(other, "wv", other))
        composer = composers.RotatedComposer(self._composer, rotation) if self._composer else None
        return Vectors(self._keys, Matrix(self.read_only @ rotation), self._reader, composer, self.counts)

    def plot(self, words: Key | Sequence[Key], topn: int = 8) -> Any:
        """Plot a 2-D projection of words and their nearest neighbours.

        Parameters
        ----------
        words
            One key or several. Each has its own colour.
        topn
            The number of neighbours of each.

        Returns
        -------
        matplotlib.figure.Figure
            The scatter plot.
        """
        return plots.plot_word_map(self, [words] if isinstance(words, str | int) else words, topn)

    def export(
        self, path: files.StrPath, format: Format | None = None, force: bool = False, normalize: bool = False
    ) -> list[Path]:
        """Write the vectors for another tool.

        Parameters
        ----------
        path
            The output file.
        format
            The file format. By default, it is inferred from the extension of `path`.
        force
            Whether to replace an existing file.
        normalize
            Whether to scale each vector to norm 1.

        Returns
        -------
        list[Path]
            The files written: two for the projector format, and otherwise one.
        """
        matrix = self.get_normed_vectors() if normalize else self.read_only
        paths = writing.write_vector_file(Path(path), self._keys, matrix, format, force)
        if self._composer:
            log.warning("The subwords are not exported, so the file has no vectors for out-of-vocabulary words.")
        return paths

    def export_neighbours(
        self,
        path: files.StrPath,
        topn: int = 10,
        *,
        among: Iterable[Key] | None = None,
        min_count: int = 0,
        device: str = "cpu",
        force: bool = False,
    ) -> None:
        """Write every key's nearest keys to a table with the columns key, neighbour, rank and score.

        Parameters
        ----------
        path
            A .parquet or .csv file.
        topn, among, min_count, device
            As in `most_similar_batch`.
        force
            Whether to replace an existing file.
        """
        from cbow_gpu.vectors import tables

        writing.check_output(Path(path), writing.TABLE_EXTENSIONS, force)
        unit_vectors, candidates = self.get_normed_vectors(), self._get_candidate_rows(among, min_count)
        if device == "cpu" and len(candidates) == len(self) and 0 < validate_count("topn", topn) <= all_pairs.MAX_K:
            results = all_pairs.search_all_pairs(unit_vectors, topn)
        else:
            results = self._search_candidates(
                unit_vectors, [[row] for row in range(len(self))], candidates, topn, device
            )
            results = terminal.track_progress(results, len(self), "keys", lambda result: len(result.rows))
        tables.write_neighbours(Path(path), self._keys, results)

    def save_word2vec_format(
        self,
        fname: files.StrPath,
        fvocab: files.StrPath | None = None,
        binary: bool = False,
        *,
        write_header: bool = True,
        force: bool = False,
    ) -> None:
        """Write the vectors in word2vec's format, as gensim does.

        Parameters
        ----------
        fname
            The output file.
        fvocab
            A second file, for each key's count.
        binary
            Whether to write float32 values and not decimals.
        write_header
            Whether to write the header line. False gives GloVe's format.
        force
            Whether to replace existing files.
        """
        if isinstance(fvocab, bool):
            raise OptionError(f"fvocab must be a path, got {fvocab}. For the binary format, pass binary=True.")
        if (binary and not write_header) or (fvocab and self.counts is None):
            raise OptionError(
                f"binary=True requires write_header=True, got write_header={write_header}."
                if binary and not write_header
                else f"fvocab requires vectors with counts, got fvocab={fvocab!r} for vectors whose counts is None."
            )
        if fvocab:
            files.check_writable(Path(fvocab), force)
        self.export(fname, "word2vec-binary" if binary else "word2vec-text" if write_header else "glove", force)
        if fvocab:
            entries = zip(self, self.estimated_counts.tolist(), strict=True)
            with files.write_atomically(Path(fvocab)) as temporary_path:
                files.write_compressed(temporary_path, (f"{key} {key_count}\n".encode() for key, key_count in entries))
