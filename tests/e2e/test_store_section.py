"""The `store` section. tests/peers puts it to use."""

import pytest

ONE = {"endpoints": "127.0.0.1:2379"}


@pytest.mark.parametrize(
    ("store", "words"),
    [
        ("ectd", "etcd"),
        ({"prefix": "/a"}, "endpoints"),
        ({"endpoints": []}, "list etcd's members"),
        ({"endpoints": ["https://[::1]"]}, "give the port too"),
        ({**ONE, "ca_file": "ca.pem"}, "write https://127.0.0.1:2379"),
        ({"endpoints": "https://a:1", "cert_file": "a.pem"}, "both 'cert_file' and 'key_file'"),
        ({**ONE, "key_file": "-----BEGIN hidden"}, "put this in a file"),
        ({**ONE, "prefix": "a b"}, "prefix"),
        ({**ONE, "prefix": ""}, "prefix"),
        ({**ONE, "lease": "2500ms"}, "whole seconds"),
        ({**ONE, "compact_after": 0}, "or never"),
    ],
)
def test_a_mistake_is_named(tutti, store, words):
    done = tutti("validate", tutti.write("tutti.yaml", {"store": store}))
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert "hidden" not in done.stderr


def test_only_plain_text_beyond_loopback_draws_a_warning(tutti):
    for store in ("sqlite", "etcd", ONE, {"endpoints": "https://a:1"}, {"endpoints": "a:1"}):
        done = tutti("validate", tutti.write("tutti.yaml", {"store": store}))
        assert done.returncode == 0, done.stderr
        assert ("no TLS" in done.stdout + done.stderr) == (store == {"endpoints": "a:1"})
