from drillyard.policies.scripted import Script
from drillyard.worlds.android.actions import spell_out
from drillyard.worlds.android.generator import make_task


async def test_every_turn_is_trained_on_the_prompt_that_the_policy_saw(tiny_model, runner):
    from drillyard.policies.model import Model
    from drillyard.train.credit import Batch
    from drillyard.train.demonstrations import demonstrate
    from drillyard.train.settings import TrainSettings

    options = {"android": {"prompt": "terse"}}
    limits = {"max_tokens": 32}
    settings = TrainSettings(
        model=tiny_model, per_turn=True, gamma=0.9, options=options, limits=limits, context_tokens=160
    )
    model, task = Model(settings), make_task("favourite_shown", 0)
    scripts = [Script(*map(spell_out, [*["wait"] * waits, "click 0", "done"])) for waits in (1, 7, 0)]
    group = await demonstrate([(task, script) for script in scripts], model, settings, runner)
    rows = Batch([group], settings).rows()
    turns = [turn for episode in group for turn in episode.turns]
    assert [row.episode for row in rows] == [0] * 3 + [1] * 9 + [2] * 2
    assert [round(row.returns[-1], 3) for row in rows[:3]] == [8.081, 8.99, 10]
    for row, turn in zip(rows, turns, strict=True):
        assert tuple(row.sample.ids) == turn.reply.tokens.prompt_ids + turn.reply.tokens.sampled_ids
        text = model.chat.decode(row.sample.ids)
        assert len(row.sample.ids) <= 160 and "Operate the phone" in text and task.spec["goal"] in text
        assert turn.reply.text in text
