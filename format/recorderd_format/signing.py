"""Ed25519 and ML-DSA-65, with keys and signatures in the format's unpadded base64url."""

import binascii
from collections.abc import Callable

from nacl import bindings
from nacl.exceptions import BadSignatureError

from recorderd_format.errors import BadData
from recorderd_format.native import sha256

PQ_ALGORITHM = "ML-DSA-65"
SEED_BYTES = 32

_TO_URL = bytes.maketrans(b"+/", b"-_")
_FROM_URL = bytes.maketrans(b"-_+/=", b"+/!!!")
_PADDING = b"", b"==", b"="  # by the bytes past a multiple of three
_LAST = "", "AQgw", "AEIMQUYcgkosw048"  # likewise: the last characters whose spare bits are zero


def encode(raw: bytes) -> str:
    return binascii.b2a_base64(raw, newline=False).translate(_TO_URL, b"=").decode()


def decode(text: object, size: int) -> bytes:
    """Only the one spelling of `size` bytes, so that no key or signature has a second."""
    odd = size % 3
    if isinstance(text, str) and len(text) == (size * 4 + 2) // 3 and (not odd or text[-1] in _LAST[odd]):
        try:
            return binascii.a2b_base64(text.encode("ascii").translate(_FROM_URL) + _PADDING[odd], strict_mode=True)
        except ValueError:
            pass
    raise BadData(f"not the unpadded base64url of {size:,} bytes")


def key_id(public_key: str) -> str:
    return sha256(public_key.encode()).hexdigest()[:16]


class SigningKey:
    def __init__(self, seed: bytes) -> None:
        public, self._secret = bindings.crypto_sign_seed_keypair(seed)
        self.public_key = encode(public)
        self.key_id = key_id(self.public_key)

    def sign(self, message: bytes) -> str:
        return encode(bindings.crypto_sign(message, self._secret)[: bindings.crypto_sign_BYTES])


class PublicKey:
    """Raises `BadData` unless `text` is a key."""

    def __init__(self, text: object) -> None:
        self._raw = decode(text, bindings.crypto_sign_PUBLICKEYBYTES)

    def signed(self, message: bytes, signature: object) -> bool:
        try:
            bindings.crypto_sign_open(decode(signature, bindings.crypto_sign_BYTES) + message, self._raw)
        except (BadData, BadSignatureError):
            return False
        return True


class PqSigningKey:
    def __init__(self, seed: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey

        self._secret = MLDSA65PrivateKey.from_seed_bytes(seed)
        self.public_key = encode(self._secret.public_key().public_bytes_raw())

    def sign(self, message: bytes) -> str:
        return encode(self._secret.sign(message))


class PqPublicKey:
    """Checks with a library that shares no code with the signer. Raises `BadData` unless `text` is a key."""

    def __init__(self, text: object) -> None:
        from pqcrypto.sign import ml_dsa_65

        self._raw = decode(text, ml_dsa_65.PUBLIC_KEY_SIZE)
        self._signature_size: int = ml_dsa_65.SIGNATURE_SIZE
        self._verify: Callable[[bytes, bytes, bytes], None] = ml_dsa_65.verify

    def signed(self, message: bytes, signature: object) -> bool:
        try:
            self._verify(self._raw, message, decode(signature, self._signature_size))
        except ValueError:
            return False
        return True
