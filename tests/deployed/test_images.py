"""Both images under plain `podman run`, with nothing writable but their volumes."""

from tests.deployed.outcomes import ADMISSION, WITNESS_URL, records_of, witness_key

CONFINED = "--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL", "--security-opt=no-new-privileges"


def test_the_images_record_witness_and_check_a_session_each_under_its_own_user(engine, authority):
    def run(*words, **options):
        return engine.podman("run", *CONFINED, *words, **options)

    serving = "witness", "serve", "--listen", "127.0.0.1:8787"
    run("--detach", "--name=witness", "--volume=witness:/var/lib/witness", "recorderd", *serving)
    witness = engine.wait_until("witness", lambda: witness_key(engine.logs("witness")))
    policy = f"--volume={ADMISSION}:/admission.json:ro"
    run(
        *("--detach", "--name=recorder", '--health-cmd=["recorderd", "health"]', "--stop-timeout=45"),
        *("--volume=socket:/run/recorderd", "--volume=data:/var/lib/recorderd", policy),
        *(f"--env=HIVE_WITNESS_URL={WITNESS_URL}", f"--env=HIVE_TSA_URL={authority.url}"),
        *("--env=HIVE_ADMISSION=/admission.json", "recorderd", "serve", "--close-on-exit"),
    )
    engine.wait_until("recorder", lambda: not engine.podman("healthcheck", "run", "recorder", status=None).returncode)
    assert engine.podman("exec", "recorder", "id", "-u").stdout == "10001\n"

    agent = "--network=none", "--volume=socket:/run/recorderd:ro", "--volume=hook:/var/lib/hook", "recorderd-agent"
    done = run(*agent, "sh", "-c", "sample-agent; id -u; ls /opt /run/recorderd/*.sock")
    assert (done.stdout.split(), done.stderr) == (["10002", "/run/recorderd/recorderd.sock", "/opt:", "hook"], "")
    engine.stop("recorder")

    engine.podman("cp", "recorder:/var/lib/recorderd/records", ".")
    (record,) = records_of(engine.folder / "records")
    checked = run(
        *("--volume=data:/var/lib/recorderd:ro", "--workdir=/var/lib/recorderd", policy),
        *(f"--volume={authority.root_pem}:/root.pem:ro", "recorderd", "verify", "--strict", "--key=keys/key.json"),
        *(f"--witness-key={witness}", "--ca-file=/root.pem", "--admission=/admission.json"),
        *(f"--ask-witness={WITNESS_URL}", f"records/{record.name}"),
    )
    assert "another user" in checked.stdout
    listed = run("--volume=data:/var/lib/recorderd:ro", "recorderd", "ls")
    assert "sample-" in listed.stdout
    engine.stop("witness")
