"""The environment variables that a job read. They may be secrets, so only slow digests of them are kept."""

import os
import re
from collections.abc import Collection, Mapping

from accel.identity.files import ABSENT
from accel.identity.hashing import Digest, hash_secret

# In place of a name: the method went through all of them.
EVERY_VARIABLE = "="
# These differ from one command, terminal or login to the next. No name here is one that users would give a setting.
_SESSIONS_OWN = (
    "_|PWD|OLDPWD|SHLVL|TERM|COLORTERM|TERM_(PROGRAM|PROGRAM_VERSION|SESSION_ID)|WINDOWID|GPG_TTY|STY|TMUX|TMUX_PANE"
    "|SSH_(AGENT_PID|AUTH_SOCK|CLIENT|CONNECTION|TTY)|DBUS_SESSION_BUS_ADDRESS|SECURITYSESSIONID|WT_SESSION"
    "|(ALACRITTY|GNOME_TERMINAL|ITERM|KITTY|KONSOLE|VSCODE|WEZTERM|XDG_SESSION)_.*"
)


def variable_states(names: Collection[str], environment: Mapping[str, str]) -> dict[str, Digest]:
    return {name: _state(name, environment) for name in sorted(names)}


def _state(name: str, environment: Mapping[str, str]) -> Digest:
    if name == EVERY_VARIABLE:
        lasting = (pair for pair in environment.items() if not re.fullmatch(_SESSIONS_OWN, pair[0]))
        return _digest(name, repr(sorted(lasting)))
    return _digest(name, environment[name]) if name in environment else ABSENT


def _digest(name: str, value: str) -> Digest:
    return hash_secret(os.fsencode(value), salt=b"variable " + os.fsencode(name))
