"""The roots that a checker trusts, and whether a signer's certificate leads to one."""

import binascii
import re
from datetime import datetime
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.x509 import verification

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_tsa.certificates import (
    Certificate,
    Certificates,
    load_certificate,
    may_issue_for_timestamps,
    may_sign_certificates,
    retyped_chain,
)

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]*)-----END CERTIFICATE-----")
_REMEMBERED_CHAINS = 256


class Roots:
    """The certificates of a PEM file, or with None the system's, which are read when a token first needs them.

    Remembers the chains that it has built, so keep one for all tokens.
    """

    def __init__(self, ca_file: Path | None) -> None:
        self._ca_file = ca_file
        self.name = str(ca_file or "the system's roots")
        self.given: Certificates = _read(ca_file, strict=True) if ca_file else ()
        self._valid: dict[tuple[Certificate, Certificates], tuple[datetime, datetime]] = {}

    @cached_property
    def _trusted(self) -> Certificates:
        if self._ca_file:
            return self.given
        import ssl

        bundle = ssl.get_default_verify_paths().cafile
        if not bundle:
            raise BadData("this system has no bundle of root certificates; name the authority's root with --ca-file")
        return _read(Path(bundle), strict=False)

    @cached_property
    def _store(self) -> verification.Store:
        return verification.Store([root.parsed for root in self._trusted])

    def check_chain(self, signer: Certificate, others: Certificates, at: datetime) -> None:
        """The chain must have held at the token's own time: a token outlives its signer's certificate."""
        known = self._valid.get((signer, others))
        if known and known[0] <= at <= known[1]:
            return
        builder = verification.PolicyBuilder().store(self._store).time(at)
        verifier = builder.extension_policies(ca_policy=_ISSUER, ee_policy=_SIGNER).build_client_verifier()
        try:
            chain = verifier.verify(signer.parsed, [other.parsed for other in others]).chain
        except verification.VerificationError as error:
            chain = [link.parsed for link in retyped_chain(signer, others, self._trusted, at) or ()]
            if not chain:
                raise BadData(
                    f"its signer, issued by {signer.parsed.issuer.rfc4514_string()}, does not lead to {self.name} at"
                    f" the token's time ({error}); if you trust this authority, name its root with --ca-file"
                ) from None
        if len(self._valid) >= _REMEMBERED_CHAINS:
            self._valid.clear()
        self._valid[signer, others] = (
            max(link.not_valid_before_utc for link in chain),
            min(link.not_valid_after_utc for link in chain),
        )


def _read(path: Path, *, strict: bool) -> Certificates:
    """A system's bundle may hold a root too odd to read, which must not spoil the rest."""
    try:
        with path.open("rb") as file:
            text = file.read(limits.TSA_ROOTS_BYTES + 1)
    except OSError as error:
        raise BadData(f"cannot read the roots in {path}: {error.strerror}") from None
    if len(text) > limits.TSA_ROOTS_BYTES:
        raise BadData(f"{path} is longer than {limits.TSA_ROOTS_BYTES:,} bytes, too long for a file of roots")
    found = []
    for number, block in enumerate(_PEM.findall(text), 1):
        try:
            found.append(load_certificate(binascii.a2b_base64(block)))
        except (ValueError, x509.InvalidVersion):
            if strict:
                raise BadData(f"certificate {number} in {path} is damaged") from None
    if not found:
        raise BadData(f"{path} holds no certificate; it should be PEM, saved as ASCII or UTF-8")
    return tuple(found)


# The library's own policies are the web's, which no authority's chain meets. It checks the CA flag and path length
# by itself, and refuses a critical extension that is not named here. `signer` checks the signer's usages.
_EITHER = verification.Criticality.AGNOSTIC
_ISSUER = (
    verification.ExtensionPolicy.permit_all()
    .require_present(x509.BasicConstraints, _EITHER, None)
    .may_be_present(x509.KeyUsage, _EITHER, may_sign_certificates)
    .may_be_present(x509.ExtendedKeyUsage, _EITHER, may_issue_for_timestamps)
)
_SIGNER = verification.ExtensionPolicy.permit_all()
