"""The recorder's signing keys on disk.

`keys/key.json` says which key is current. Its secrets lie beside it, as the format's layout has them. A rotation
first puts both the old and the new key under `keys/by-id/`, so replacing `key.json` is the one step that switches.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from recorderd.datadir.layout import KEY_JSON, DataFolder, is_record
from recorderd_durable import files
from recorderd_durable.lock import Lock
from recorderd_format import key_json, successions
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.key_json import KeyJson
from recorderd_format.lines import now_ms
from recorderd_format.signing import SEED_BYTES, PqSigningKey, SigningKey, key_id
from recorderd_format.successions import RecorderIdentity

PEM = "recorder-ed25519.pem"
PQ_SEED = "recorder-ml-dsa-65.seed"


class Keys(NamedTuple):
    key: SigningKey
    pq_key: PqSigningKey | None

    @property
    def identity(self) -> RecorderIdentity:
        return RecorderIdentity(self.key.public_key, self.pq_key.public_key if self.pq_key else None)


class Keyring:
    """Loads the keys, and makes them in a folder that has neither keys nor records.

    `pq` None means as `key.json` says. `supplied` is a read-only folder of secrets, such as systemd's credentials.
    """

    def __init__(self, folder: DataFolder, *, pq: bool | None = None, supplied: Path | None = None) -> None:
        self._folder = folder
        self._supplied = supplied
        self._retired: dict[RecorderIdentity, Keys] = {}
        with self._locked():
            self._load(pq)

    def current(self) -> Keys:
        """Notices a rotation by another process."""
        if not self._supplied and self._stamp() != self._loaded:
            with self._locked():
                self._load(None)
        return self._current

    def find(self, identity: RecorderIdentity) -> Keys | None:
        """The keys, current or retired, that a record was opened under."""
        if identity == self.current().identity:
            return self._current
        homes = [self._archive(identity.public_key)]
        if self._supplied:  # and the key that this folder had before one was supplied
            homes += [self._archive(identity.public_key, self._supplied), self._folder.keys]
        for home in homes:
            if identity not in self._retired and os.path.exists(_file(home, PEM)):
                keys = _read_secrets(home, pq=_file(home, PQ_SEED).exists())
                self._retired[keys.identity] = keys
        return self._retired.get(identity)

    def find_to_close(self, identity: RecorderIdentity) -> Keys | None:
        """Also the key of a record from before ML-DSA was turned on, which takes no more events."""
        if (keys := self.find(identity)) or identity.pq_public_key:
            return keys
        known = (self._current, *self._retired.values())
        return next((Keys(keys.key, None) for keys in known if keys.key.public_key == identity.public_key), None)

    def rotate(self, *, pq: bool | None = None) -> Keys:
        with self._locked():
            self._load(None)
            old, public = self._current, read_public(self._folder.key_json)
            home = self._home(old.key.public_key)
            secrets = {name: (home / name).read_bytes() for name in ([PEM, PQ_SEED] if old.pq_key else [PEM])}
            self._keep(old, secrets, public.data)

            twice = bool(old.pq_key) if pq is None else pq
            secrets = {PEM: _new_pem(), **({PQ_SEED: _new_seed()} if twice else {})}
            new = Keys(_signing_key(secrets[PEM]), _pq_key(secrets[PQ_SEED]) if twice else None)
            succession = successions.sign(old.key, old.pq_key, new.identity, now_ms())
            document = key_json.encode(new.identity, [*public.successions, succession])
            self._keep(new, secrets, document)
            _publish(self._folder.key_json, document)

            for name, secret in secrets.items():
                files.replace(self._folder.keys / name, secret)
            if not twice:
                (self._folder.keys / PQ_SEED).unlink(missing_ok=True)
            return new

    @contextmanager
    def _locked(self) -> Iterator[None]:
        files.make_dir(self._folder.keys)
        with Lock(self._folder.keys / ".lock", wait=10):
            yield

    def _stamp(self) -> tuple[int, int]:
        status = os.stat(self._folder.key_json)
        return status.st_ino, status.st_mtime_ns

    def _archive(self, public_key: str, folder: Path | None = None) -> Path:
        return (folder or self._folder.keys) / "by-id" / key_id(public_key)

    def _home(self, public_key: str | None) -> Path:
        if public_key and (self._archive(public_key) / PEM).exists():
            return self._archive(public_key)
        return self._folder.keys

    def _keep(self, keys: Keys, secrets: dict[str, bytes], document: bytes) -> None:
        home = self._archive(keys.key.public_key)
        files.make_dir(home)
        _publish(home / KEY_JSON, document)
        for name in sorted(secrets, key=PEM.__eq__):  # the PEM last: it is what makes the folder count
            files.create(home / name, secrets[name])

    def _load(self, pq: bool | None) -> None:
        published = read_public(self._folder.key_json) if self._folder.key_json.exists() else None
        if self._supplied:
            home, described = self._supplied, _file(self._supplied, KEY_JSON)
            named = read_public(described) if described.exists() else None
            twice = _file(home, PQ_SEED).exists() if pq is None else pq
        else:
            home, named = self._home(published.identity.public_key if published else None), published
            twice = pq or _names_pq_key(named)
            self._make_missing(home, named, twice)
        keys = _read_secrets(home, pq=twice)
        if pq is False and _names_pq_key(named):
            raise BadData(
                "key.json names an ML-DSA key, so a record without it would fail its check. "
                "Leave HIVE_PQ unset, or run `recorderd keys rotate --no-pq`."
            )
        for field, held in zip(RecorderIdentity._fields, keys.identity, strict=True):
            if named and named.fields.get(field, held) != held:
                raise BadData(f"the secret keys in {home} are not the ones that key.json names; restore the right ones")
        if not published or published.identity != keys.identity:
            if published:  # earlier records are checked against what was published then
                earlier = self._archive(published.identity.public_key)
                files.make_dir(earlier)
                _publish(earlier / (KEY_JSON if self._supplied else "key-before-ml-dsa.json"), published.data)
            _publish(self._folder.key_json, key_json.encode(keys.identity, named.successions if named else ()))
        self._current, self._loaded = keys, self._stamp()

    def _make_missing(self, home: Path, named: KeyJson | None, twice: bool) -> None:
        if not (home / PEM).exists():
            if named or (self._folder.records.is_dir() and any(map(is_record, os.listdir(self._folder.records)))):
                raise BadData(
                    f"{home / PEM} is missing, though this folder has been in use. "
                    "Restore it from a backup; or, if the keys are kept elsewhere (--keys), use that folder."
                )
            files.create(home / PEM, _new_pem())
        if twice and not _names_pq_key(named):
            files.create(home / PQ_SEED, _new_seed())


def among_credentials(credentials: Path) -> Path | None:
    """What to supply from systemd's credentials, if they hold a signing key: a whole `keys/` folder, or its files."""
    return next((home for home in (credentials / "keys", credentials) if _file(home, PEM).exists()), None)


def require_owner(folder: DataFolder) -> None:
    """Keys that root wrote into a daemon's folder would be unreadable to that daemon."""
    if folder.root.exists() and (owner := folder.root.stat().st_uid) != os.geteuid():
        raise BadData(f"{folder.root} belongs to uid {owner}: run this as that user, as with `sudo -u '#{owner}'`")


def read_public(path: Path) -> KeyJson:
    with Prefixed(f"{path}: "):
        public = KeyJson(path.read_bytes())
        _ = public.identity  # refused here, where the file has a name
    return public


def _file(home: Path, name: str) -> Path:
    """systemd passes a folder as credentials without its structure: `keys/by-id/ID/NAME` is `keys_by-id_ID_NAME`."""
    path = home / name
    top = next(folder for folder in path.parents if os.path.isdir(folder))
    flat = top / "_".join(path.relative_to(top).parts)
    return flat if os.path.exists(flat) else path


def _names_pq_key(public: KeyJson | None) -> bool:
    return bool(public and public.identity.pq_public_key)


def _publish(path: Path, document: bytes) -> None:
    files.replace(path, document, 0o644)


def _new_pem() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _new_seed() -> bytes:
    return os.urandom(SEED_BYTES).hex().encode()


def _signing_key(pem: bytes) -> SigningKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError("another kind of key")
    return SigningKey(key.private_bytes_raw())


def _pq_key(seed: bytes) -> PqSigningKey:
    return PqSigningKey(bytes.fromhex(seed.decode("utf-8-sig")))


def _read_secrets(home: Path, *, pq: bool) -> Keys:
    try:
        key = _signing_key(_file(home, PEM).read_bytes())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise BadData(f"{home / PEM} is not an Ed25519 key in unencrypted PKCS#8; restore it from a backup") from None
    try:
        return Keys(key, _pq_key(_file(home, PQ_SEED).read_bytes()) if pq else None)
    except (ValueError, FileNotFoundError):
        raise BadData(f"{home / PQ_SEED} is missing or not 64 hex characters; restore it from a backup") from None
