"""File format detection from magic bytes, so that error messages can name an unsupported format."""

import re

MODEL, FASTTEXT, PICKLE, NUMPY = "a model", "a fastText model", "a pickle", "a NumPy array"
PARQUET, ARROW = "a Parquet table", "an Arrow table"

_SIGNATURES = {
    MODEL: rb'.{4}\0{4}\s*\{\s*"',  # first: its length prefix may match any other signature
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*|BM.{4}\0{4}|.{4}ftyp(heic|avif)",
    "an audio or video file": rb"RIFF.{4}(WAVE|AVI )|ID3[\x02-\x04]\0|OggS\0|fLaC[\0\x80]|\0.{3}ftyp|\x1aE\xdf\xa3",
    "a PDF": rb"%PDF-\d",
    NUMPY: rb"\x93NUMPY|PK\x03\x04.{26}\w+\.npy",
    "an Office document": rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|word/|mimetype)",
    "a zip archive": rb"PK\x03\x04",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
    PICKLE: rb"\x80[\x02-\x05]",
    FASTTEXT: rb"\xba\x16\x4f\x2f",
    "an SQLite database": rb"SQLite format 3\0",
    "an HDF5 file": rb"\x89HDF",
    "an executable": rb"\x7fELF|MZ\x90\0|\xcf\xfa\xed\xfe|..\r\n[\0-\x03]\0\0\0",
    PARQUET: rb"PAR1[\0-\x1f]",
    ARROW: rb"ARROW1\0\0|\xff{4}...\0",
}
_DECIMAL_FIELD = rb"(?:[ \t,]-?\d+\.\d+(?:e[-+]?\d+)?)"
_VECTOR_FILE_PATTERN = re.compile(
    rb"\d+ \d+\r?\n\S+(%b{2}| [^\n]{0,400}[\0-\x08\x0e-\x1f])|(key(,\d+)+\r?\n)?[^ \t\n,]+%b{8,}\s*(\n|\Z)"
    % (_DECIMAL_FIELD, _DECIMAL_FIELD)
)


def detect_binary_format(prefix: bytes) -> str | None:
    """Return the format whose signature matches `prefix`, such as "a PDF", or None for text and unknown formats."""
    return next(
        (description for description, signature in _SIGNATURES.items() if re.match(signature, prefix, re.DOTALL)), None
    )


def is_vector_file(prefix: bytes) -> bool:
    """Return whether `prefix` matches the start of a word2vec, GloVe or Embedding Projector file."""
    return bool(_VECTOR_FILE_PATTERN.match(prefix))
