#include "base/secrets.hpp"

#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

namespace fullwarp {
namespace {

TEST(HideSecrets, FindsThemByTheirNames) {
  // The * stands for what is hidden.
  const std::vector<std::pair<std::string, std::string>> cases{
      {"HF_TOKEN=* python train.py --lr 3", "abc"},
      {"export AWS_SECRET_ACCESS_KEY=*; run", "a/b+c"},
      {"PGPASSWORD='*' psql", "a b;c"},
      {R"(DB_PASS="*" run)", R"(a \" b)"},
      {"OPENAI_KEY=*&&run", "abc"},
      {"GITHUB_TOKEN_2=* run", "abc"},
      {"TOKEN_PROD=* run", "abc"},
      {"BEARER=* run", "abc"},
      {"psql postgres://*@host/db", "me:ab/c+d"},
      {"TOKEN=* curl http://host:8080/@me", "abc"},
      {"VAULT_SECRET_ID=* run", "841771dc-11c9-bbc7"},
      {"fullwarp compare --env 'PASSWORD=*' a b", R"(it'\''s a b)"},
      {"fullwarp compare '--env=PASSWORD=*' a b", "a b"},
      {R"(fullwarp compare 'TOKEN='\''*'\'' run' b)", "a b"},
      {"fullwarp compare 'TOKEN=* run' b", "abc"},
      {"serve --api-key * --port 8", "abc"},
      {"serve --hf_token \\\n  * --port 8", "abc"},
      {"serve --token=* --port 8", "abc"},
      {"serve '--password=*' --port 8", "a b"},
      {"serve --key * x", "0123456789abcdef"},
      {"train wandb.apiKey=* x", "abc"},
      {"curl -H 'Authorization: Bearer *' h", "abc"},
      {R"(curl -H "X-Api-Key: *" h)", "abc"},
      {"> Authorization: Basic *\n> Host: h", "YTpi"},
      {"curl -u me:* h", "abc"},
      {"curl -ume:* h", "abc"},
      {"curl --user=me:* h", "abc"},
      {"PASSWORD='*' run", R"(it'"'"'s)"},
      {"PASSWORD=$'*' run", R"(a\tb)"},
      {"env A=1 'PASSWORD=*' run", "a b"},
      {"sshpass -p * ssh -p 2222 h", "abc"},
      {"docker login -u me -p * h && docker run -p 80:80 x", "abc"},
      {"mysql -uroot -p* -P 3306 db", "abc"},
      {"wandb login --relogin * && run a1b2c3d4e5f6a7", "0123456789abcdef"},
      {"ask *, then", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln-_x"},
      {"curl -d done https://hooks.slack.com/* -s", "services/T0/B0/abc"},
      {R"(curl -d '{"api_key": "*", "n": 1}')", "abc"},
      {"login(token='*')", "abc"},
      {R"(HF_TOKEN = "*")", "abc"},
      {"psql postgres://*@db/x", "me:p@ss"},
      {"git clone https://*@github.com/a/b", "abc"},
      {"wget 'https://h/x?sig=*&n=1'", "abc"},
      {"echo * | login", "hf_abcdefghijklmnopqrstuvwxyzABCDEFGH"},
  };
  for (const auto& [form, secret] : cases) {
    const auto with = [text = form](const std::string& value) {
      return std::string(text).replace(text.find('*'), 1, value);
    };
    EXPECT_EQ(hide_secrets(with(secret)), with(kHidden));
    EXPECT_EQ(hide_secrets(with(kHidden)), with(kHidden));
  }
}

TEST(HideSecrets, LeavesWhatIsNoSecret) {
  for (const char* text : {"run --max-tokens 5000 --tokenizer gpt2 --max_new_tokens=4096",
                           "TOKENIZERS_PARALLELISM=false TOKEN_BUDGET=40000 MONKEY=patch PWD=/home/me run",
                           "run --eos-token END --pad_token=PAD --ms-per-token 20.5 --hf-tokenizer gpt2",
                           "HF_TOKEN=$HF_TOKEN API_KEY=\"${KEY}\" TOKEN=$(cat f) PASSWORD={word} run",
                           "HF_TOKEN= run --token --verbose --use-auth-token True --no-auth data",
                           "run --api-key-env MY_KEY --token-file t.txt --ssl-key /etc/a.pem --author me",
                           "sort --key 2,3 --key=name; ffmpeg -pass 2; run --pass forward --text-key body",
                           "git clone ssh://git@host/a; curl http://h:80/a@b?n=1; docker run -u me:me",
                           "unexpected token: here; KeyError: 'token'; hf_hub_download_timeout_in_seconds",
                           "mysql -p shop; srun -w login -p gpu; mkdir -p out; PRNG_KEY=4242 run",
                           "--api-key excludes --api-key-env"})
    EXPECT_EQ(hide_secrets(text), text);
}

TEST(HideSecrets, AVariablesValueIsHiddenWhole) {
  EXPECT_EQ(hide_secrets_in_variable("PASSWORD=a b' c"), "PASSWORD=[hidden]");
  EXPECT_EQ(hide_secrets_in_variable("ARGS=--token abc -v"), "ARGS=--token [hidden] -v");
}

TEST(HideSecrets, ARememberedOneIsHiddenWithoutItsName) {
  remember_secrets("run --password zebrafish --token ok");
  EXPECT_EQ(hide_secrets("bad zebrafish, ok zebrafishes"), "bad [hidden], ok zebrafishes");
}

}  // namespace
}  // namespace fullwarp
