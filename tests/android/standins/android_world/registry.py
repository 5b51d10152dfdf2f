import random


class WifiOn:
    complexity, start_on_home_screen = 1, True

    def __init__(self, params):
        self.params = params
        self.goal = f"Turn on Wi-Fi, order {params['order']}."

    @classmethod
    def set_device_time(cls, env):
        pass

    @classmethod
    def generate_random_params(cls):
        return {"order": random.randrange(10**6)}

    def initialize_task(self, env):
        env.note("initialize")
        env.handset.phone.data["settings/Network"] = dict.fromkeys(("Wi-Fi", "Bluetooth", "Airplane mode"), "off")

    def is_successful(self, env):
        return float(env.handset.phone.data["settings/Network"]["Wi-Fi"] == "on")

    def tear_down(self, env):
        env.note("tear_down")


class SayTheOrder(WifiOn):
    complexity = 3.4

    def is_successful(self, env):
        return float(env.interaction_cache == str(self.params["order"]))


class HalfDone(WifiOn):
    def is_successful(self, env):
        return 0.5


class BrokenCheck(WifiOn):
    def is_successful(self, env):
        raise KeyError("no such table")


class TaskRegistry:
    ANDROID_WORLD_FAMILY = "android_world"

    def get_registry(self, family):
        return {kind.__name__: kind for kind in (WifiOn, SayTheOrder, HalfDone, BrokenCheck)}
