"""The built-in policies by name. A policy's file is imported when it is first asked for."""

from importlib import import_module

from beamcli.errors import unknown

POLICIES = {
    "pr-bayes": "pr_bayes.policy:PrBayes",
    "pr-greedy": "pr_greedy:PrGreedy",
    "pr-etc": "pr_greedy:PrEtc",
    "pr-track": "pr_track.policy:PrTrack",
    "pr-probe": "pr_probe.policy:PrProbe",
    "pr-site": "pr_site.policy:PrSite",
    "gp-ucb": "rivals.bandits.gp_ucb:GpUcb",
    "two-stage": "rivals.searches.sweeping:TwoStage",
    "sweep": "rivals.searches.sweeping:Sweep",
    "one-end-at-a-time": "rivals.searches.sweeping:OneEndAtATime",
    "binary-search": "rivals.probing.hierarchies:BinarySearch",
    "two-tier": "rivals.probing.hierarchies:TwoTier",
    "tree-search": "rivals.probing.hierarchies:TreeSearch",
    "hiepm": "rivals.probing.hiepm:HiePm",
    "subset": "rivals.probing.subset:Subset",
    "neural": "rivals.probing.neural:Neural",
    "active-sensing": "rivals.probing.active_sensing:ActiveSensing",
    "recurrent": "rivals.predicting.recurrent:Recurrent",
    "fingerprint": "rivals.contextual.fingerprinting:Fingerprint",
    "predictions": "rivals.predictions:Predictions",
    "fml": "rivals.contextual.fml:FastMachineLearning",
    "point": "rivals.contextual.point:Point",
    "compressive": "rivals.searches.compressive:Compressive",
    "hba": "rivals.searches.hba:HierarchicalBeamAlignment",
    "lse": "rivals.searches.eliminations:LineSearchElimination",
    "ub3": "rivals.searches.eliminations:UnimodalBanditForBestBeam",
    "bisection": "rivals.searches.eliminations:Bisection",
    "osub": "rivals.searches.osub:Osub",
    "uba": "rivals.searches.osub:UnimodalBeamAlignment",
    "imed-mb": "rivals.bandits.imed_mb:ImedMb",
    "mamba": "rivals.bandits.mamba:Mamba",
    "ucb": "rivals.bandits.ucb:Ucb",
    "random": "rivals.bandits.uniform:Uniform",
    "sliding-ucb": "rivals.bandits.ucb:SlidingUcb",
    "exp3": "rivals.bandits.exp3:Exp3",
    "brew": "rivals.bandits.exp3:Brew",
    "survey-ucb": "rivals.bandits.ucb:SurveyUcb",
    "auer": "rivals.bandits.ucb:Auer",
    "batch-ucb": "rivals.bandits.ucb:BatchUcb",
    "linucb": "rivals.contextual.linucb:LinUcb",
    "myopic": "rivals.bandits.myopic:Myopic",
    "strongest": "rivals.searches.strongest:Strongest",
    "hold": "rivals.predicting.peak_tracking:Hold",
    "extrapolate": "rivals.predicting.peak_tracking:Extrapolate",
    "kalman": "rivals.predicting.peak_tracking:Kalman",
}


def built_in(name: str) -> type:
    if name not in POLICIES:
        raise unknown("policy", name, POLICIES)
    module, class_name = POLICIES[name].split(":")
    return getattr(import_module(f"beamcli.policies.{module}"), class_name)
