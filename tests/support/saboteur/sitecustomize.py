"""Makes a test's own processes fail at an exact moment. See `sabotage.environment`."""

import json
import os
import re
import signal
import sys
import time

PLAN = json.loads(os.environ["SABOTAGE"])
IN_DECODER = {"surgphase.video.decode.child", "--multiprocessing-fork"} & set(sys.orig_argv)
renames = 0


def sabotage(event, arguments):
    global renames
    if event == "os.rename" and re.search(PLAN.get("kill_at", "$^"), str(arguments[1])):
        renames += 1
        if renames == PLAN["count"]:
            assert os.getsid(0) != PLAN["spare_session"]
            os.killpg(0, signal.SIGKILL)
    elif event == "open" and IN_DECODER:
        if re.search(PLAN.get("crash_on", "$^"), str(arguments[0])):
            os.kill(os.getpid(), signal.SIGKILL)
        if re.search(PLAN.get("hang_on", "$^"), str(arguments[0])):
            time.sleep(600)
        if re.search(PLAN.get("raise_on", "$^"), str(arguments[0])):
            raise TypeError("open() got an unexpected keyword argument")
        if re.search(PLAN.get("exit_on", "$^"), str(arguments[0])):
            os._exit(3)


sys.addaudithook(sabotage)
