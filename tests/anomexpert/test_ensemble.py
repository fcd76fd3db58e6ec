from anomexpert import AnomExpert, EncoderConfig
from anomexpert.ensemble import Ensemble


def test_an_ensemble_is_on_the_device_of_its_members():
    """Batches are sent to the ensemble's device, where the members' layers have to be."""
    encoder = EncoderConfig("test_resnet", "random", 32, frozen=True)
    members = [AnomExpert(class_names=["a", "b"], encoder=encoder).to("meta") for _ in range(2)]
    assert Ensemble.from_layers(members, share_backbone=True).device.type == "meta"


class Cautious(AnomExpert):
    def caveats(self):
        return ["It is untested."]


def test_an_ensemble_speaks_for_all_its_members():
    encoder = EncoderConfig("test_resnet", "random", 32, frozen=True)
    members = [kind(class_names=["a", "b"], encoder=encoder) for kind in (AnomExpert, Cautious)]
    ensemble = Ensemble.from_layers(members, share_backbone=True)
    assert (ensemble.caveats(), ensemble.modules_to_trust()) == (["It is untested."], [__name__])
