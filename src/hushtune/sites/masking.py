"""Secure aggregation by pairwise masks (Bonawitz et al., 2017), with no recovery.

Each two sites agree on a key by X25519. One adds its ChaCha20 stream and the other subtracts it, modulo 2^64.
The masks cancel only in the sum over the whole roster, so a sum that lacks a site shows nothing at all.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hushtune.base.arrays import Integers
from hushtune.base.files import hash_json


class Masker:
    """One site's key pair for a run, with which it hides its parts of secure sums."""

    def __init__(self, secret: bytes, run: str) -> None:
        """Derive the key pair from the site's secret and the run's id, so that a restarted site keeps it."""
        self._key = X25519PrivateKey.from_private_bytes(_derive_key(secret, ["run key", run]))
        self.public_key = self._key.public_key().public_bytes_raw().hex()
        self._shared_secret = cache(self._compute_shared_secret)

    def add_masks(self, steps: Integers, purpose: str, roster: Sequence[str]) -> Integers:
        """Return the site's vector plus a mask for each other site, whose public keys are in `roster`.

        Masks cancel only between sites that name one `purpose`. It must never serve two vectors.
        """
        if self.public_key not in roster or len(set(roster)) < len(roster):
            raise ValueError("the roster must name this site, and no site twice")
        hidden, context = steps.astype("<i8"), ["mask", purpose, hash_json(sorted(roster))]
        for peer in roster:
            if peer != self.public_key:
                cipher = Cipher(
                    algorithms.ChaCha20(_derive_key(self._shared_secret(peer), context), bytes(16)), None
                )
                mask = np.frombuffer(cipher.encryptor().update(bytes(hidden.nbytes)), "<i8")
                hidden += mask if self.public_key < peer else -mask
        return hidden

    def _compute_shared_secret(self, peer: str) -> bytes:
        """Return the X25519 secret that this site shares with the holder of a public key."""
        return self._key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(peer)))


def sum_masked(vectors: Iterable[Integers]) -> Integers:
    """Add up the masked vectors of a whole roster, modulo 2^64, so that their masks cancel."""
    return np.sum(list(vectors), axis=0, dtype=np.int64)


def _derive_key(secret: bytes, context: list[str]) -> bytes:
    """Derive a 32-byte key for one purpose from a secret, by HKDF."""
    return HKDF(SHA256(), 32, salt=None, info=hash_json(["hushtune/1", *context]).encode()).derive(secret)
