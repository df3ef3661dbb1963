"""A scikit-learn transformer that embeds texts as vectors."""

import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import cbow_gpu
from cbow_gpu.model.base import Embeddings
from cbow_gpu.runtime.errors import OptionError, make_missing_extra_error
from cbow_gpu.settings.schema import OPTIONS
from cbow_gpu.settings.validation import validate_options

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise make_missing_extra_error("TextEmbedder needs", "scikit-learn", "sklearn") from error


class TextEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that computes a vector for each text.

    Parameters
    ----------
    model
        A model, or the path of a model file or of another tool's vector file. If None, `fit` trains a model.
    mean
        As in `Model.embed`.
    **options
        Options for `cbow_gpu.train`. Valid only if `model` is None.
    """

    def __init__(
        self, model: Embeddings | str | os.PathLike[str] | None = None, mean: bool = False, **options: Any
    ) -> None:
        self.model, self.mean, self.options = model, mean, options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the constructor's arguments.

        Parameters
        ----------
        deep
            Ignored, since there are no nested estimators.

        Returns
        -------
        dict
            `model`, `mean` and each training option.
        """
        return {"model": self.model, "mean": self.mean} | self.options

    def set_params(self, **params: Any) -> Self:
        """Update the constructor's arguments.

        Parameters
        ----------
        **params
            New values for `model`, `mean` or training options. An unknown name raises an error.

        Returns
        -------
        TextEmbedder
            This instance.
        """
        self.model, self.mean = params.pop("model", self.model), params.pop("mean", self.mean)
        validate_options({name: value for name, value in params.items() if name not in OPTIONS and name != "progress"})
        self.options = self.options | params
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a model on texts, or load `model` if it was given.

        Parameters
        ----------
        X
            An iterable of strings, or a table with one column.
        y
            Ignored.

        Returns
        -------
        TextEmbedder
            This instance, with the model in `model_`.
        """
        if self.model is None:
            options: dict[str, Any] = {"progress": False} | self.options
            self.model_: Embeddings = cbow_gpu.train(texts=_extract_text_column(X), **options)
        elif self.options:
            raise OptionError(f"{next(iter(self.options))} is a training option, so it requires model=None.")
        else:
            self.model_ = self.model if isinstance(self.model, Embeddings) else cbow_gpu.load(self.model)
        self._n_features_out = self.model_.vectors.vector_size
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute a vector for each text.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        np.ndarray
            (N, dim), as `Model.embed` returns it.
        """
        if self.model is not None and not hasattr(self, "model_"):  # a pretrained model needs no fitting
            self.fit(X)
        check_is_fitted(self)
        return self.model_.embed(_extract_text_column(X), self.mean)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Run `fit` and then `transform`.

        Parameters
        ----------
        X, y
            As in `fit`. An iterator is first converted to a list, since it is read twice.

        Returns
        -------
        np.ndarray
            As in `transform`.
        """
        texts = list(X) if isinstance(X, Iterator) else X
        return self.fit(texts).transform(texts)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array, tags.requires_fit = True, False, self.model is None
        return tags


def _extract_text_column(texts: Any) -> Any:
    """Unwrap `texts` if it is a one-column table, which a ColumnTransformer passes for a list of one column name."""
    shape: Any = getattr(texts, "shape", ())
    if len(shape) != 2 or (isinstance(texts, np.ndarray) and shape[1] > 1):
        return texts
    if shape[1] > 1:
        raise OptionError(f"X must have one column of texts, got {shape[1]}. Select one with a ColumnTransformer.")
    return np.asarray(texts, object)[:, 0]
