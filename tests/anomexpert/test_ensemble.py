from anomexpert import AnomExpert, EncoderConfig
from anomexpert.ensemble import Ensemble


def test_an_ensemble_is_on_the_device_of_its_members():
    """Batches are sent to the ensemble's device, where the members' layers have to be."""
    encoder = EncoderConfig("test_resnet", "random", 32, frozen=True)
    members = [AnomExpert(class_names=["a", "b"], encoder=encoder).to("meta") for _ in range(2)]
    assert Ensemble.from_layers(members, share_backbone=True).device.type == "meta"
