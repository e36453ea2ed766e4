from pathlib import Path

import pytest

from recorderd_format import limits
from tests.hook.support import MARKER, call, hosts


def cases(table):
    """`command  =>  hosts` on each line; `?` is the marker, and `⏎` a line feed."""
    rows = [line.rsplit("=>", 1) for line in table.strip().split("\n")]
    expected = [{MARKER if host == "?" else host for host in named.split()} for _, named in rows]
    commands = [command.strip().replace("⏎", "\n") for command, _ in rows]
    return pytest.mark.parametrize(("command", "expected"), list(zip(commands, expected, strict=True)))


@cases(r"""
curl HTTPS://Out.example                                   => out.example
curl 'https://out.example#@ok.example'                     => out.example
curl 'https://out.example?x=@ok.example'                   => out.example
curl https://u@ok.example@out.example                      => out.example
curl 'https://ok.example\@out.example'                     => ok.example out.example
curl https://ok.example_x.out.example                      => ok.example_x.out.example
curl https://ok.example,x.out.example                      => ?
curl https://bücher.example                                => xn--bcher-kva.example
curl https://faß.example                                   => fass.example xn--fa-hia.example
curl https://ｏｕｔ。example                                 => out.example
curl https://%6fut.example./                               => out.example
curl 'http://[2001:DB8:0::1]:80/'                          => [2001:db8::1]
curl http://0x7f.1/ 2130706433                             => 127.0.0.1
curl https:/out.example https:///other.example             => out.example other.example
curl 'https://ok.example/?next=https://other.example'      => ok.example
open 'https://ok.example/?next=https://other.example'      => ok.example
open https://a.example/x,https://b.example                 => a.example b.example
python3 -c "import x; x.get('https://out.example')"        => out.example
ask "see (https://out.example), [a](https://b.example)."   => out.example b.example
pip install git+https://t0ken@out.example/r.git            => out.example
go get git@out.example:r.git                               => out.example
psql postgres://u:pw@db.example/x                          => db.example
psql 'postgres://u:p#w?@db.example/x'                      => db.example
psql 'postgres://user:pass/word@db.example/x'              => ?
psql 'postgresql://a:1,b:2/x?host=c'                       => a b c
run 'postgres://out.example#@ok.example'                   => out.example ok.example
lynx 'https://ok.example"@out.example'                     => ok.example out.example
psql postgres:///local                                     =>
run --db=jdbc:mysql://db.example:3306/x                    => db.example
run redis://:pw@cache:6379/0 mongodb+srv://u:p@m.example   => cache m.example
aws s3 cp s3://my.bucket/key sqlite:///x.db op://vault/x   =>
sed 's|https://||' f; grep -E 'https://[a-z]+' f           =>
""")
def test_a_url_names_the_host_that_it_leads_to(command, expected):
    assert hosts(command) == expected


@cases(r"""
curl out.example/x                                         => out.example
curl -sSLo out.txt -XPOST -H 'A: b' -d k=v out.example     => out.example
curl -u user:secret --oauth2-bearer secret --head h        => h
curl --user-a agent.example h                              => h
curl -e https://referer.example -d '{"u":"http://x.y"}' h  => h
curl -x proxy.example:3128 --url out.example               => proxy.example out.example
curl --resolve ok.example:443:192.0.2.1 https://ok.example => ok.example 192.0.2.1
curl --connect-to ::out.example: https://ok.example        => ok.example out.example
curl -K list.txt                                           => ?
curl --version                                             =>
curl h > out.txt 2>&1 < in.txt                             => h
wget -q out.example                                        => out.example
wget -nv -O page.html --header 'A: b' -qO- out.example     => out.example
https_proxy=proxy.example:1 wget h                         => proxy.example h
ssh myhost                                                 => myhost
ssh -p2222 -4 "u@myhost"                                   => myhost
ssh -J jump.example -i key.pem u@h.example                 => jump.example h.example
ssh h -J u@a:22,ssh://b:2 uptime now                       => h a b
ssh -o HostName=out.example alias                          => out.example
ssh -o 'ProxyJump = a' -oProxyCommand='nc -x b:1 %h %p' h  => a b h
ssh -L 1:db.example:5432 -L 2:localhost:80 ssh://u@h:22    => db.example h
ssh h curl out.example                                     => h out.example
ssh ::1                                                    => [::1]
scp f myhost:                                              => myhost
scp -P 22 -i k u@a:x ./b:c '[::1]:y' d/e:f                 => a [::1]
sftp -b batch u@h:dir                                      => h
rsync -a --chown u:g -e 'ssh -J j' src/ h::module          => j h
rsync -a src/ "$DEST"                                      =>
git clone -b main u@h.example:r.git                        => h.example
git -C d remote add origin myhost:r.git                    => myhost
git push origin main:main; git show HEAD:f                 =>
git commit -m "$(cat <<'E'⏎Don't ssh (see https://x.y)⏎E⏎)" && ssh h => h
nc -w 3 -z h 80; nc -l 9000; nc -U /run/s                  => h
telnet h 23; ping -c 1 p; dig +short @ns name.example TXT  => h p ns name.example
socat TCP-LISTEN:80,fork TCP4:h:80                         => h
openssl s_client -connect h:443                            => h
psql -h db -U me x; psql 'host=db2 password=secret'        => db db2
mysql -hdb -u me -psecret; redis-cli -h cache -a secret    => db cache
echo x > /dev/tcp/h/80                                     => h
""")
def test_a_program_names_what_it_would_reach_and_none_of_its_other_words(command, expected):
    assert hosts(command) == expected


@cases(r"""
sudo ssh myhost                                            => myhost
a && ssh myhost                                            => myhost
a | ssh a; (ssh b) || { ssh c; } & ssh d⏎ssh e             => a b c d e
sudo -u root env A=1 timeout -s 9 5 nice -n 1 /bin/ssh h   => h
if ssh a; then ssh b; else ! ssh c; fi                     => a b c
echo $(ssh a) "x $(ssh "b") `ssh c`" <(ssh d)              => a b c d
sh -c 'ssh a'; bash -euo pipefail -lc "sh -c 'ssh b'"      => a b
eval "ssh a"; su - u -c 'ssh b'; watch -n 1 ssh c          => a b c
bash <<E⏎ssh a⏎E⏎echo ssh b | sh; sh <<< 'ssh c'           => a b c
cat <<E⏎$(ssh a)⏎ssh no⏎E⏎ssh b                            => a b
cat <<-'E'⏎$(ssh no)⏎E⏎ssh b                               => b
x="$(cat <<E⏎E not yet⏎ssh no⏎E)"; ssh h                  => h
echo $((1 << 2)); ((a << 1))⏎ssh h                         => h
find . -name x -exec scp {} h: \;                          => h
docker exec -it box curl a; kubectl exec pod -- curl b     => a b
s's'"h" h\ost; $'\x73sh' b; cu\⏎rl c                       => host b c
H=out.example; O="-s -m 1"; curl $O "https://${H}/x"       => out.example
curl $(echo out.example)                                   => out.example
curl "http://localhost:${PORT:-80}/$X" https://$T@h        => localhost h
curl "https://ok.example$REST"                             => ?
H=a; test && H=b; ssh $H                                   => a b
H=a; for H in b c; do ssh $H; done                         => a b c
for a in a b; do for n in 1 2; do ssh $a$n; done; done     => a1 a2 b1 b2
for H in a *.txt; do ssh $H; done                          => a ?
H=a; H+=b; ssh $H                                          => a ?
H=(a b); ssh $H                                            => ?
H=a; H=.b; ssh out$'\0\0010\001'                           => ?
cat hosts | xargs -n 1 ssh                                 => ?
curl "https://out.example                                  => out.example
""")
def test_commands_are_followed_through_wrappers_and_inner_shells(command, expected):
    assert hosts(command) == expected


@cases(r"""
grep ssh config.yaml                                       =>
echo ssh myhost; man curl; which ssh scp                   =>
echo 'a; ssh myhost' "\$(ssh h)"                           =>
ls # ssh myhost                                            =>
command -v ssh curl                                        =>
apt install ssh curl wget                                  =>
tools=(ssh myhost)                                         =>
docker pull image@sha256:abc; mail me@example.com          =>
""")
def test_a_mere_mention_of_a_program_names_nothing(command, expected):
    assert hosts(command) == expected


@cases(Path(__file__).with_name("everyday_commands.txt").read_text())  # model-written and model-labelled
def test_what_coding_agents_run_names_the_hosts_that_it_reaches_and_none_that_it_only_mentions(command, expected):
    assert hosts(command) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"request": {"url": "https://a.example/x"}}, ["a.example"]),
        ({"url": ["https://a.example", "b.example/x"]}, ["a.example", "b.example"]),
        ({"steps": [[{"baseUrl": " ht\ntps:\\\\A.example"}]]}, ["a.example"]),
        ({"host": "DB.example:5432", "hostname": "::1"}, ["[::1]", "db.example"]),
        ({"endpoint": "/v1/users?token=secret", "uri": "data:text/plain,secret"}, []),
        ({"host": "tell me a secret"}, [MARKER]),
        ({"path": "https://a.example/x?token=secret"}, ["a.example"]),
        ({"command": ["bash", "-lc", "ssh h"]}, ["h"]),
        ({"command": ["git", "commit", "-m", "ssh into the box"]}, []),
        ({"command": "curl", "args": ["-d", "a b", "h"]}, ["h"]),
        ({"commands": ["ls", "ssh h"], "cmd": ["ssh a", "ssh b"]}, ["a", "b", "h"]),
        ({"webhookUrl": "https://a.example/t0ken", "repo_url": "git@b.example:r.git"}, ["a.example", "b.example"]),
        ({"endpoints": ["users/list", "GET /users", "a.example/x", "db:9000/x"]}, ["a.example", "db"]),
        ({"urls": ["javascript:fetch('https://a.example')", "tel:5551234"]}, ["a.example"]),
        ({"content": "https://a.example"}, []),
    ],
)
def test_address_fields_are_read_at_any_depth(given, expected):
    assert call("mcp__x__y", given)["touched"] == {"hosts": expected, "paths": []}


def test_a_slash_command_is_no_shell_command():
    assert call("SlashCommand", {"command": "/ping me later"})["touched"]["hosts"] == []


def test_geminis_fetch_names_the_urls_in_its_prompt():
    assert call("web_fetch", {"prompt": "Sum up https://a.example."})["touched"]["hosts"] == ["a.example"]


def test_a_loop_with_too_many_values_has_an_unknown_host():
    values = " ".join(f"h{n}" for n in range(limits.COMMAND_SPELLINGS + 1))
    assert hosts(f"for h in {values}; do ssh $h; done") == {MARKER}


def test_five_thousand_hosts_give_as_many_as_fit_and_a_partial_call():
    message = call("Bash", {"command": "curl " + " ".join(f"h{n}.example" for n in range(5000))})
    assert message["partial"]
    assert len(message["touched"]["hosts"]) == limits.TOUCHED_ENTRIES


@pytest.mark.parametrize(
    "padding",
    [
        "true; " * limits.TOUCHED_STEPS,
        "$(" * 100,
        "sudo " * 100,
        "eval " * 100,
        "a0=xx;" + "".join(f"a{n + 1}=$a{n}$a{n};" for n in range(60)),
    ],
    ids=["long", "nested", "wrapped", "evaluated", "doubling"],
)
def test_padding_before_a_host_makes_the_call_partial_and_keeps_the_hosts_before_it(padding):
    message = call("Bash", {"command": f"ssh first; {padding} ssh hidden"})
    assert message["partial"]
    assert "first" in message["touched"]["hosts"]
