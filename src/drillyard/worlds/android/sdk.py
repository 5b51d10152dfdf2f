"""Finds the Android SDK's programs and virtual devices, and says what is missing for emulators."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

_SDK_HOMES = ("~/Android/Sdk", "~/Library/Android/sdk", "~/AppData/Local/Android/Sdk")
_FOLDERS = {"adb": "platform-tools", "emulator": "emulator"}
Finding = tuple[Literal["ok", "note"], str]


def find_program(name: str) -> str | None:
    """Finds a program on PATH. `adb` and `emulator` are also looked for in the SDK."""
    homes = [*filter(None, map(os.environ.get, ("ANDROID_HOME", "ANDROID_SDK_ROOT"))), *_SDK_HOMES]
    folders = [os.path.expanduser(f"{home}/{_FOLDERS[name]}") for home in homes] if name in _FOLDERS else []
    found = shutil.which(os.path.expanduser(name)) or shutil.which(name, path=os.pathsep.join(folders))
    return os.path.abspath(found) if found else None


def avds() -> list[str]:
    user = os.environ.get("ANDROID_USER_HOME") or os.environ.get("ANDROID_EMULATOR_HOME") or "~/.android"
    folder = Path(os.environ.get("ANDROID_AVD_HOME") or f"{user}/avd").expanduser()
    return sorted(file.stem for file in folder.glob("*.ini"))


def diagnose_android() -> dict[str, Finding]:
    """For `doctor`. Only real devices need any of these, so nothing here is a failure. No adb server is started."""
    return {"kvm": _kvm(), "adb": _adb(), "avd": _avd()}


def _kvm() -> Finding:
    if sys.platform != "linux":
        return "note", "KVM is Linux's. `emulator -accel-check` tests this system's hypervisor."
    if not os.path.exists("/dev/kvm"):
        return "note", "No /dev/kvm, which Android emulators need. Turn on virtualisation, or use the simulated phone."
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "note", "/dev/kvm is closed to you. Run `sudo usermod -aG kvm $USER` and log in again."
    return "ok", "/dev/kvm is open to you."


def _adb() -> Finding:
    if not (adb := find_program("adb")):
        return (
            "note",
            "adb is missing, which real Android devices need. Install the package `adb`, or set ANDROID_HOME.",
        )
    try:
        printed = subprocess.run([adb, "version"], capture_output=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        return "note", f"{adb} does not run ({error}). Install it again."
    return "ok", f"{adb}: {'; '.join(printed.decode(errors='replace').splitlines()[:2])}"


def _avd() -> Finding:
    if not find_program("emulator"):
        return "note", "The Android emulator is missing. Run `sdkmanager emulator` and set ANDROID_HOME."
    if not (names := avds()):
        return "note", "There is no AVD. Create a Pixel 6 with API 33, as docs/android.md shows."
    return "ok", f"AVDs: {', '.join(names)}"
