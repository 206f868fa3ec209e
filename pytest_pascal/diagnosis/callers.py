"""Puts the user's own line, or else a name, in place of a recorded call that lies in a library."""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec.structs import replace

from pytest_pascal.model import Hotspot, Loss
from pytest_pascal.model.profile import Profile

OFFSET = re.compile(r"\+0x[0-9a-f]+$")


class Callers:
    def __init__(self, profiles: Iterable[Profile]) -> None:
        self._known = {key: line for profile in profiles for key, line in profile.callers.items()}

    def of(self, place: str, cause: str = "") -> str:
        return self._known.get(f"{cause} {place}".strip()) or self._known.get(place) or OFFSET.sub("", place)

    def in_loss(self, loss: Loss) -> Loss:
        return replace(loss, location=self.of(loss.location, loss.cause), other=self.of(loss.other))

    def in_hotspot(self, hotspot: Hotspot) -> Hotspot:
        return replace(hotspot, location=self.of(hotspot.location), other=self.of(hotspot.other))
