"""Spelling suggestions for a word that has no vector."""

import re

MAX_SUGGESTIONS = 3
MIN_SIMILARITY = 0.6  # 1 - edit distance / length


def suggest_keys(word: str, keys: list[str]) -> list[str]:
    """Return `keys` that equal `word` except for case or a tag (cat_NOUN, /c/en/cat), and then similar spellings."""
    from rapidfuzz import distance, process

    folded = word.lower().replace(" ", "_")
    tagged = re.compile(rf"(\S*[/:#]|[▁Ġ]|\w+_)?(?i:{re.escape(folded)})([_|/#%:-]\w{{1,6}})?")
    variants = [key for key in keys if folded in key.lower() and tagged.fullmatch(key)]
    variants.sort(key=lambda key: not re.search(r"[/:|#▁Ġ]|_[A-Z]+$|-[a-z]$", key) and key.lower() != folded)
    scorer, stripped = distance.OSA.normalized_similarity, re.sub(r"^\W+|\W+$", "", word.lower())
    matches = process.extract(
        word, keys, scorer=scorer, processor=str.lower, limit=MAX_SUGGESTIONS, score_cutoff=MIN_SIMILARITY
    )
    suggestions = [*variants, *[stripped] * (stripped in keys), *(key for key, _, _ in matches)]
    return list(dict.fromkeys(suggestions))[:MAX_SUGGESTIONS]
