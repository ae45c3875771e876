"""What the scripted model does in a real agent. These run in another process, which cannot import a test module."""

import re
import threading
import time

from clients.agents import Model
from loopback import Use

TIMEOUT = 3
RESULT = "answer-42"
AROUND = "echo once >> marks; {}; echo answer-$((6 * 7))"


def job_named_in(output):
    return re.search(r"job_id\W+([\w.]+)", output)[1]


def outlast(agent):
    """The model follows the advice that it is given. After a timeout it does what models do, and tries again."""

    def decide(outputs):
        if outputs and RESULT in outputs[-1]:
            return "done"
        if outputs and "job_wait" in outputs[-1]:
            return Use("hostbus.job_wait", {"job_id": job_named_in(outputs[-1])})
        assert len(outputs) < 10, outputs
        return Use("hostbus.bash", {"command": AROUND.format(f"sleep {TIMEOUT + 1}")})

    return agent.run(decide).outputs


def time_out_die_and_return(agent):
    """The first life ends in a kill, once a call has timed out. In the second the model knows nothing of the first."""
    slow = Use("hostbus.bash", {"command": AROUND.format("until [ -e go ]; do sleep 0.05; done")})
    gave_up = threading.Event()

    def first_life(outputs):
        if outputs:
            gave_up.set()
        return slow

    def second_life(outputs):
        if len(outputs) == 1:
            (agent.workspace / "go").touch()
            return Use("hostbus.job_wait", {"job_id": job_named_in(outputs[0])})
        return "done" if outputs else Use("hostbus.job_list")

    try:
        with Model(first_life) as model, agent.running(model) as process:
            while not (agent.workspace / "marks").exists() or (agent.timeout and not gave_up.is_set()):
                assert process.poll() is None, agent.log.read_text()
                time.sleep(0.05)
        return model.outputs, agent.run(second_life).outputs
    finally:
        (agent.workspace / "go").touch()
