from recorderd_net.urls import is_loopback, without_password


def test_every_url_in_a_text_loses_its_password():
    assert without_password("http://a:p@ss@one/x@y, then pg://b:c@two") == "http://one/x@y, then pg://two"


def test_only_loopback_addresses_and_localhost_are_loopback():
    assert all(map(is_loopback, ["127.0.0.1", "127.9.9.9", "::1", "localhost"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "localhost.example", "127.0.0.1.example"]))
