"""Damaging good text, to fuzz a parser."""


def mutated(rng, text, pieces, *, most):
    """The text with between one and `most` of the pieces put in, each beside a letter or in its place."""
    letters = list(text)
    for _ in range(rng.randrange(1, most + 1)):
        place = rng.randrange(len(letters) + 1)
        letters[place : place + rng.randrange(2)] = [rng.choice(pieces)]
    return "".join(letters)
