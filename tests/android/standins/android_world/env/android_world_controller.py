from types import SimpleNamespace

config_classes = SimpleNamespace(AdbControllerConfig=lambda adb_server_port=5037: adb_server_port)
