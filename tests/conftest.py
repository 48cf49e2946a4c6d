import pytest

from envdiff.tape.builder import Builder
from envdiff.tape.verify import verify


@pytest.fixture(autouse=True)
def every_tape_is_verified(monkeypatch):
    """Each pass ends by finishing a tape."""
    finish = Builder.finish

    def verified(*arguments):
        tape = finish(*arguments)
        verify(tape)
        return tape

    monkeypatch.setattr(Builder, "finish", verified)
