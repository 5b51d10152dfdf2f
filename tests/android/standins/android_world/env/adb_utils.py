import shlex
from types import SimpleNamespace

from handset import PACKAGES


def issue_generic_request(args, controller, timeout_sec):
    status, output = controller.run(shlex.split(" ".join(args[1:])))
    return SimpleNamespace(status=status, generic=SimpleNamespace(output=output))


def check_ok(response):
    if response.status:
        raise RuntimeError(response.generic.output.decode())


def get_adb_activity(app_name):
    return next((package for package, app in PACKAGES.items() if app_name.lower().startswith(app.lower())), None)


def launch_app(app_name, controller):
    controller.run(["monkey", "-p", get_adb_activity(app_name) or app_name, "1"])
