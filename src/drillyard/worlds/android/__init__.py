"""The Android world: AndroidWorld's actions, on a simulated phone, on android_world's emulators or through adb."""
