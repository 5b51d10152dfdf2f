"""The Android world: AndroidWorld's actions, on a simulated phone, on android_world's emulators or through adb."""

from drillyard.core.protocols import World
from drillyard.envs.android.env import AndroidEnv, audit
from drillyard.envs.android.formats import load
from drillyard.envs.android.spec import MAX_STEPS, columns

WORLD = World(env=AndroidEnv, load=load, max_turns=MAX_STEPS, probes=audit, columns=columns)
