import base64
import hashlib
import json
from contextlib import suppress

import pytest
from asn1crypto import parser
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID
from hypothesis import given
from hypothesis import strategies as st

from recorderd_format.errors import BadData
from recorderd_format.lines import parse_time
from recorderd_tsa.authority import Authority
from recorderd_tsa.roots import Roots
from recorderd_tsa.token import check_token
from tests.support import SHARED, recorderd
from tests.tsa.forger import STAMPING, holder, token, year

AT_MS = 1_700_000_000_120
SERVER = ExtendedKeyUsageOID.SERVER_AUTH
ENCIPHER_ONLY = x509.KeyUsage(False, False, True, False, False, False, False, False, False)


@pytest.fixture
def root():
    return holder("root", ca=True)


@pytest.fixture
def trusted(root, folder):
    return Roots(root.save(folder / "root.pem"))


@pytest.mark.interop
def test_real_authorities_tokens_get_the_expected_verdicts():
    tokens = SHARED / "data/timestamps"
    expected = json.loads((tokens / "expected.json").read_text())
    assert len(expected) == 3
    for name, answer in expected.items():
        unchained = check_token((tokens / name).read_bytes(), bytes.fromhex(answer["digest"]), None)
        assert unchained.time_ms == parse_time(answer["gen_time"].replace("+00:00", "Z"))
        assert unchained.algorithm == answer["algorithm"]
        done = recorderd("tsa", "verify", tokens / name, "--digest", answer["digest"])
        assert done.returncode == (0 if answer["valid_under_system_roots"] else 1), done.stdout + done.stderr


@pytest.mark.interop
@pytest.mark.parametrize("name", ["strict-outside", "strict-pq"])
def test_the_references_tokens_pass_under_their_root(name):
    record = SHARED / "data/records" / name
    roots = Roots(record / "tsa-root.pem")
    lines = [json.loads(line) for line in (record / "session.timestamps.jsonl").read_text().splitlines()]
    assert len({check_token(base64.b64decode(n["token"]), bytes.fromhex(n["head"]), roots).signer for n in lines}) == 1


@pytest.mark.parametrize("algorithm", ["sha256", "sha384", "sha512"])
def test_a_good_token_gives_its_time_to_the_millisecond(authority, roots, algorithm):
    digest = hashlib.new(algorithm, b"x").digest()
    good = check_token(authority.issue(digest, AT_MS), digest, roots)
    assert (good.time_ms, good.algorithm) == (AT_MS, algorithm)
    assert good.signer.startswith("CN=recorderd timestamp authority")


def test_a_wrong_imprint_fails(authority, roots, digest):
    with pytest.raises(BadData, match="another digest"):
        check_token(authority.issue(digest), bytes(32), roots)


def test_an_untrusted_root_fails_and_names_the_flag(folder, roots, digest):
    stranger = Authority(folder / "other").issue(digest)
    check_token(stranger, digest, None)
    for untrusting in (roots, Roots(None)):
        with pytest.raises(BadData, match=r"does not lead to .* --ca-file"):
            check_token(stranger, digest, untrusting)


def test_an_altered_time_fails(authority, roots, digest):
    with pytest.raises(BadData, match="altered"):
        check_token(authority.issue(digest, AT_MS).replace(b"20231114", b"20231113"), digest, roots)


@pytest.mark.parametrize("answered", [None, 8])
def test_a_missing_or_other_nonce_fails(authority, digest, answered):
    check_token(authority.issue(digest, nonce=7), digest, None, nonce=7)
    with pytest.raises(BadData, match="nonce"):
        check_token(authority.issue(digest, nonce=answered), digest, None, nonce=7)


@pytest.mark.parametrize(
    ("certificate", "cause"),
    [
        ({}, "lacks timeStamping"),
        ({"usages": [SERVER]}, "lacks timeStamping"),
        ({"usages": [STAMPING, SERVER]}, "lacks timeStamping"),
        ({"usages": [STAMPING], "critical": False}, "lacks timeStamping"),
        ({"usages": [STAMPING], "ca": True}, "is a certificate authority"),
        ({"usages": [STAMPING], "more": [ENCIPHER_ONLY]}, "does not allow signatures"),
        ({"usages": [STAMPING], "years": (2001, 2019)}, "outside its signer's"),
    ],
)
def test_a_signer_unfit_for_timestamps_fails_even_without_roots(root, trusted, digest, certificate, cause):
    for roots in (trusted, None):
        with pytest.raises(BadData, match=cause):
            check_token(token(holder("signer", root, **certificate), digest), digest, roots)


@pytest.mark.parametrize(
    ("intermediate", "passes"),
    [
        ({"ca": True}, True),
        ({"ca": True, "usages": [STAMPING, SERVER], "critical": False}, True),
        ({"ca": True, "usages": [SERVER], "critical": False}, False),
        ({"ca": True, "more": [ENCIPHER_ONLY]}, False),
        ({"ca": True, "more": [x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3"), b"\5\0")]}, False),
        ({"ca": False}, False),
    ],
)
def test_an_intermediate_must_be_fit_to_issue_for_timestamps(root, trusted, digest, intermediate, passes):
    middle = holder("middle", root, **intermediate)
    der = token(holder("signer", middle, usages=[STAMPING]), digest, carried=[middle])
    if passes:
        assert check_token(der, digest, trusted).signer == "CN=signer"
    else:
        with pytest.raises(BadData, match="does not lead to"):
            check_token(der, digest, trusted)


def test_a_remembered_chain_holds_only_while_each_link_does(root, trusted, digest):
    middle = holder("middle", root, ca=True, years=(2010, 2015))
    signer = holder("signer", middle, usages=[STAMPING])
    check_token(token(signer, digest, at=year(2012), carried=[middle]), digest, trusted)
    for outside in (2009, 2016):
        with pytest.raises(BadData, match="does not lead to"):
            check_token(token(signer, digest, at=year(outside), carried=[middle]), digest, trusted)


def test_a_root_that_only_the_token_carries_is_not_trusted(trusted, digest):
    own = holder("root", ca=True)
    with pytest.raises(BadData, match="does not lead to"):
        check_token(token(holder("signer", own, usages=[STAMPING]), digest, carried=[own]), digest, trusted)


def test_what_is_signed_must_bind_the_signer_and_the_timestamp(root, trusted, digest):
    signer, other = (holder(name, root, usages=[STAMPING]) for name in ("signer", "other"))
    for fault, cause in [
        ({"named": other, "carried": [other]}, "not the one that its ESSCertID binds"),
        ({"bound": other, "carried": [other]}, "not the one that its ESSCertID binds"),
        ({"bound": other}, "does not carry"),
        ({"named": other, "bound": other, "carried": [other]}, "signature does not verify"),
        ({"change": {"signing_certificate_v2": None}}, "no ESSCertID"),
        ({"change": {"message_digest": None}}, "does not cover"),
        ({"change": {"content_type": ["data"]}}, "not a timestamp"),
        ({"hash_name": "sha1"}, "signed over sha1"),
        ({"carried": [other] * 16}, "more than 16 certificates"),
    ]:
        with pytest.raises(BadData, match=cause):
            check_token(token(signer, digest, **fault), digest, trusted)


def test_no_change_of_one_byte_gives_another_answer(authority, roots, digest):
    der = authority.issue(digest, AT_MS)
    good, passed = check_token(der, digest, roots), 0
    for at in range(len(der)):
        for mask in (0x01, 0x80):
            with suppress(BadData):
                assert check_token(der[:at] + bytes([der[at] ^ mask]) + der[at + 1 :], digest, roots) == good
                passed += 1
    assert passed < len(der) / 10  # versions and hints, which nobody signs


def test_tokens_of_every_length_pass(authority, roots, digest):
    """asn1crypto takes a length that ends in the byte 0x80 for an indefinite one, and encodes the value again."""
    for nonce in (256**size for size in range(256)):
        assert check_token(authority.issue(digest, AT_MS, nonce=nonce), digest, roots, nonce=nonce).time_ms == AT_MS


def with_null_added(der, path):
    """`path` holds the index of a child at each level. The null goes after the last child of the value there."""
    class_, method, tag, _, rest, _ = parser.parse(der)
    if not path:
        return parser.emit(class_, method, tag, rest + b"\5\0")
    start = 0
    for _ in range(path[0]):
        start += parser.peek(rest[start:])
    end = start + parser.peek(rest[start:])
    return parser.emit(class_, method, tag, rest[:start] + with_null_added(rest[start:end], path[1:]) + rest[end:])


@pytest.mark.parametrize("depth", range(6))
def test_a_value_added_to_the_unsigned_envelope_fails(authority, digest, depth):
    with pytest.raises(BadData, match="not a well-formed"):
        check_token(with_null_added(authority.issue(digest), (1, 1, 0, 2, 1)[:depth]), digest, None)


def test_a_cut_padded_or_huge_token_fails(authority, digest):
    der = authority.issue(digest)
    for bad in [*(der[:size] for size in range(len(der))), der + b"\0", b"\x30\x80" * 30_000, bytes(70_000)]:
        with pytest.raises(BadData):
            check_token(bad, digest, None)


@given(st.binary())
def test_any_bytes_fail_with_a_cause(data):
    with pytest.raises(BadData, match=r"\w"):
        check_token(data, bytes(32), None)


def test_a_file_of_roots_may_be_saved_any_way_and_hold_several(folder, authority, digest):
    text = "My roots\n\n" + Authority(folder / "other").root_pem.read_text() + "\n" + authority.root_pem.read_text()
    (folder / "roots.pem").write_text(text.replace("\n", " \r\n"), encoding="utf-8-sig")
    assert check_token(authority.issue(digest, AT_MS), digest, Roots(folder / "roots.pem")).time_ms == AT_MS


def test_verify_exits_0_1_or_2_and_takes_a_bare_token(folder, authority, digest):
    (path := folder / "token.tsr").write_bytes(der := authority.issue(digest, AT_MS))
    (bare := folder / "token.tst").write_bytes(der[9:])
    flags = "--digest", digest.hex().upper(), "--ca-file", authority.root_pem
    for file in (path, bare):
        done = recorderd("tsa", "verify", file, *flags, "--json")
        assert (done.returncode, json.loads(done.stdout)["time"]) == (0, "2023-11-14T22:13:20.120Z")
    done = recorderd("tsa", "verify", path, *flags[2:], "--digest", "0" * 64)
    assert (done.returncode, done.stdout[:4]) == (1, "FAIL")
    for wrong, cause in [
        (("--digest", "abc", *flags[2:]), "hex characters"),
        ((*flags[:2], "--ca-file", path), "holds no certificate"),
    ]:
        done = recorderd("tsa", "verify", path, *wrong)
        assert done.returncode == 2 and cause in done.stderr
