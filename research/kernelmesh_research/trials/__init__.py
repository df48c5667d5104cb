"""Field trials: what real fleets meet, and the result that is right."""

from kernelmesh_research.trials import doubts, extremes, recovery, references, refits, seasons
from kernelmesh_research.trials.trial import Trial

TRIALS: dict[str, Trial] = {
    **references.TRIALS,
    **recovery.TRIALS,
    **extremes.TRIALS,
    **seasons.TRIALS,
    **doubts.TRIALS,
    **refits.TRIALS,
}
