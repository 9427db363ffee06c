"""Running a whole campaign: the plan here, the agent and the catalog's feeder in processes of their own."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

from phasescout.agents.opening import begin, open_agent
from phasescout.agents.server import serve
from phasescout.campaign.actions import Action
from phasescout.campaign.entries import Ending
from phasescout.campaign.errors import InputError
from phasescout.campaign.folder import Folder
from phasescout.campaign.log import logging_to
from phasescout.campaign.settings.campaign import Settings
from phasescout.campaign.settings.run import SafetySettings
from phasescout.console.progress import showing_progress
from phasescout.console.steering import steer
from phasescout.console.supervisor import Supervisor
from phasescout.link.channel import Channel
from phasescout.link.messages import Hello

_AGENT_GRACE, _CATALOG_GRACE = 10.0, 600.0
_DYING_AGENT_SECONDS = 10.0  # one whose plan was killed ends as soon as it has finished its step


def run_campaign(settings: Settings) -> Ending:
    """Run a new campaign to its end. A folder in which one has begun is never taken."""
    folder = Folder(settings.folder)
    # A start that failed before the first suggestion, say over a limit, must not stand in the way of the next.
    if not folder.journal.exists() or (state := folder.state()).suggestions or state.readings:
        begin(settings)
    return resume_campaign(settings)


def resume_campaign(settings: Settings, first: Sequence[Action] = ()) -> Ending:
    """Carry on the campaign in the settings' folder, after these actions."""
    folder = Folder(settings.folder)
    if settings.listen is not None:
        steer(folder, *first)
        return run_agent(settings)
    with ExitStack() as stack:
        stack.enter_context(folder.lock(role="plan"))
        with folder.lock(_DYING_AGENT_SECONDS):
            pass
        stack.enter_context(_watched(settings))
        agent = stack.enter_context(Supervisor("agent", settings, _AGENT_GRACE))

        # Bluesky loads here while torch loads there.
        from phasescout.console.engine import execute, run_engine
        from phasescout.console.hardware import devices_of
        from phasescout.plans import scout

        run_engine()
        devices = stack.enter_context(devices_of(settings))
        _await_start(agent, settings)
        for action in first:
            steer(folder, action)
        stack.enter_context(logging_to(folder.log))
        plan = scout(devices.detectors, devices.motors, settings, beam=devices.beam)
        # Only a person can undo a clean-up, such as a closed shutter, so after one a pause is the end.
        return execute(plan, may_resume=lambda: not (settings.instrument.cleanup or agent.gone.is_set()))


def run_agent(settings: Settings) -> Ending:
    """Run the agent alone, on a new campaign or on one that has begun."""
    if not Folder(settings.folder).journal.exists():
        begin(settings)
    with open_agent(settings) as agent, _watched(settings):
        return serve(agent)


@contextmanager
def _watched(settings: Settings) -> Iterator[None]:
    feeder = Supervisor("catalog", settings, _CATALOG_GRACE) if settings.catalog.enabled else nullcontext()
    with showing_progress(Folder(settings.folder)), feeder:
        yield


def _await_start(agent: Supervisor, settings: Settings) -> None:
    """Touch no hardware for an agent that cannot start."""
    deadline = time.monotonic() + max(settings.safety.agent_deadline, SafetySettings().agent_deadline)
    with Channel(settings) as channel:
        channel.request(Hello())
        while channel.reply() is None:
            if agent.gone.wait(0.01):
                raise InputError("the agent could not start, so nothing was moved.")
            if time.monotonic() > deadline:
                raise InputError("the agent does not answer, so nothing was moved. Check [queue].")
