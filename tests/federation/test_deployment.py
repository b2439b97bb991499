import pytest

from commands import model_bytes
from fl_peft.federation.daemon import answers, free_port


@pytest.mark.smoke
def test_a_server_and_three_client_processes_give_the_model_of_one_process(
    start, train, quick, tmp_path
):
    address = f"127.0.0.1:{free_port()}"
    site = {"address": address, "data": quick["data"], "backbone": quick["backbone"]}
    server = start("flower-server", out=tmp_path / "many", address=address, **quick)
    leaky = start("flower-client", **site)
    assert leaky.wait() == 1
    assert "is in the server's dev or test set" in leaky.output
    clients = [start("flower-client", share=share, **site) for share in (3, 1, 2)]
    for process in (server, *clients):
        assert process.wait() == 0, process.output
        assert process.output.count("Loading") == 1
    train("one")
    assert model_bytes(tmp_path / "many") == model_bytes(tmp_path / "one")
    assert not answers(address)
