import pytest

from orchestrator.credentials import redact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at postgresql://ada:p@s/s#@db.example/mlflow now", "at postgresql://***@db.example/mlflow now"),
        ("https://sometoken@host.example/x", "https://***@host.example/x"),
        ("'https://host.example/a.csv?Signature=abc&b=1' failed", "'https://host.example/a.csv?***' failed"),
        ("hit@10 in sqlite:///mlflow.db, why?", "hit@10 in sqlite:///mlflow.db, why?"),
    ],
)
def test_addresses(text, expected):
    assert redact(text) == expected


def test_the_values_of_secret_variables(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "first-secret")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://ada:second%2Fsecret@host.example")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "nothing")
    assert redact("first-secret, second/secret, nothing") == "***, ***, nothing"
