import runpy
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers

from safedecode import SafeDecoder
from tests import real

torch = pytest.importorskip("torch")
sync_api = pytest.importorskip("playwright.sync_api")
EXAMPLES = real.ROOT / "examples"


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained(real.SMOLLM, dtype=torch.float32)


class Server:
    """The example server on a loopback port, which it keeps if it is stopped and started again."""

    def __init__(self, model):
        self.app = runpy.run_path(EXAMPLES / "server.py")["create_app"](
            model, SafeDecoder(real.load_hub_tokenizer(real.SMOLLM))
        )
        self.port = 0
        self.start()

    def start(self):
        import uvicorn

        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.address = f"http://127.0.0.1:{self.port}"
        self.uvicorn = uvicorn.Server(
            uvicorn.Config(self.app, log_level="critical", timeout_graceful_shutdown=0)
        )
        self.thread = threading.Thread(target=self.uvicorn.run, args=([listener],))
        self.thread.start()

    def stop(self):
        while not self.uvicorn.started:
            time.sleep(0.01)
        self.uvicorn.should_exit = True
        self.thread.join()


@pytest.fixture
def server(model):
    example_server = Server(model)
    yield example_server
    example_server.stop()


@pytest.fixture
def client(server):
    import openai

    return openai.OpenAI(base_url=f"{server.address}/v1", api_key="none", max_retries=0)


@pytest.fixture
def create_completion(client):
    def send_question(question, **options):
        messages, defaults = [{"role": "user", "content": question}], {"temperature": 0, "max_tokens": 12}
        return client.chat.completions.create(model="any", messages=messages, **defaults | options)

    return send_question


@pytest.fixture
def force_reply(model):
    """Return a function that biases the real model's logits towards a given reply."""
    hooks = []

    def set_reply(text):
        tokenizer = real.load_hub_tokenizer(real.SMOLLM)
        ids = iter([*tokenizer.encode(text), tokenizer.eos_token_id])

        def bias_logits(module, inputs, output):
            output.logits[0, -1, next(ids)] += 1000

        while hooks:
            hooks.pop().remove()
        hooks.append(model.register_forward_hook(bias_logits))
        return ids

    yield set_reply
    for hook in hooks:
        hook.remove()


def join_chunks(chunks):
    return "".join(chunk.choices[0].delta.content for chunk in chunks)


def assert_generation_ends(remaining_ids):
    time.sleep(1.5)
    remaining_count = remaining_ids.__length_hint__()
    time.sleep(1)
    assert remaining_ids.__length_hint__() == remaining_count > 1760  # so not at the length limit of 256


def test_the_plain_loop_answers(capsys):
    runpy.run_path(EXAMPLES / "plain_loop.py")["main"]("What is the capital of France?")
    assert "Paris" in capsys.readouterr().out


def test_logprob_bytes_rebuild_the_text_and_the_last_chunk_has_the_report(create_completion, force_reply):
    force_reply("Tiếng Việt 🦙")
    chunks = list(create_completion("Hi", stream=True, logprobs=True, max_tokens=50))
    data = [byte for chunk in chunks for entry in chunk.choices[0].logprobs.content for byte in entry.bytes]
    assert join_chunks(chunks) == bytes(data).decode() == "Tiếng Việt 🦙"
    assert (chunks[-1].choices[0].finish_reason, chunks[-1].report["invalid_count"]) == ("stop", 0)


def test_a_stop_cuts_the_reply_and_an_invalid_stop_is_rejected(create_completion, force_reply):
    import openai

    force_reply("Fine.\nUser: and you?")
    assert create_completion("Hi", stop=["\nUser:"]).choices[0].message.content == "Fine."
    with pytest.raises(openai.BadRequestError, match="stop: "):
        create_completion("Hi", stop="")
    with pytest.raises(openai.BadRequestError, match="n: "):
        create_completion("Hi", n=2, temperature=None)


def test_concurrent_requests_do_not_mix(create_completion):
    questions = ["What is the capital of France?", "Count to ten.", "Say hello in Chinese."]
    expected = [create_completion(question).choices[0].message.content for question in questions]
    with ThreadPoolExecutor(3) as pool:
        assert (
            list(pool.map(lambda question: join_chunks(create_completion(question, stream=True)), questions))
            == expected
        )
    assert len(set(expected)) == 3


def test_a_dropped_connection_stops_generation(create_completion, force_reply):
    remaining_ids = force_reply(" word" * 2000)
    with create_completion("Hi", stream=True, max_tokens=2000) as chunks:
        next(chunks), next(chunks)
    assert_generation_ends(remaining_ids)


def test_the_clients_own_accumulator_builds_the_message(client, force_reply):
    force_reply("Hello there")
    messages = [{"role": "user", "content": [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]}]
    (model,) = client.models.list()
    options = {"logprobs": True, "stream_options": {"include_usage": True}}
    with client.chat.completions.stream(model=model.id, messages=messages, **options) as stream:
        completion = stream.get_final_completion()
    (choice,) = completion.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "Hello there")
    assert [entry.token for entry in choice.logprobs.content] == ["Hello", " there"]
    assert (completion.usage.completion_tokens, completion.usage.total_tokens) == (3, 34)


def test_logprobs_leave_out_a_stops_tokens_and_name_the_alternatives(create_completion, force_reply):
    force_reply("Fine.\nUp\nUser: and you?")
    reply = create_completion("Hi", stop="\nUser:", logprobs=True, top_logprobs=3)
    entries = reply.choices[0].logprobs.content
    assert "".join(entry.token for entry in entries) == reply.choices[0].message.content == "Fine.\nUp"
    assert [(len(entry.top_logprobs), entry.top_logprobs[0].token) for entry in entries] == [
        (3, entry.token) for entry in entries
    ]
    assert reply.usage.completion_tokens == len(entries) + 3


def test_a_sampling_parameter_is_applied_or_rejected(create_completion):
    import openai

    def generate_story(**options):
        return create_completion("Tell a story.", **{"temperature": 1.5} | options).choices[0].message.content

    assert generate_story(seed=1) == generate_story(seed=1) != generate_story(seed=2)
    assert generate_story(top_p=0, presence_penalty=0.0) == generate_story(temperature=0)
    for name, value in (("frequency_penalty", 1), ("logit_bias", {"5": 1}), ("top_logprobs", 2)):
        with pytest.raises(openai.BadRequestError, match=name):
            generate_story(**{name: value})


def test_a_reply_cut_by_the_limit_ends_on_a_whole_character(create_completion, force_reply):
    force_reply("🦙" * 5)
    reply = create_completion("Five emoji, please.", max_tokens=4)
    assert (reply.choices[0].message.content, reply.report["broken_characters"]) == ("🦙", 1)


@pytest.fixture
def page(server):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            ignore_default_args=["--disable-back-forward-cache"],  # users' browsers have this cache
        )
        tab = chromium.new_page(viewport={"width": 500, "height": 300})
        tab.goto(server.address)
        yield tab


def send_message(page, text):
    page.fill("textarea", text)
    page.click("#send")


def expect_locator(page, selector):
    sync_api.expect.set_options(timeout=90_000)
    return sync_api.expect(page.locator(selector))


def test_markup_stays_text_the_report_is_shown_and_the_input_keeps_focus(page, force_reply):
    markup = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'> 🦙"
    force_reply(markup)
    send_message(page, "<b>Hi</b>")
    expect_locator(page, "#status").to_have_text("no invalid ids, no broken characters")
    expect_locator(page, "textarea").to_be_focused()
    assert page.locator("#log p").all_text_contents() == ["<b>Hi</b>", markup]
    assert (page.locator("#log p *").count(), page.evaluate("window.ran")) == (0, None)


def test_a_lost_server_is_announced_in_view_and_the_message_is_kept(page, server, force_reply):
    force_reply("a\n" * 1000)
    send_message(page, "Go on")
    page.wait_for_function("scrollY > 100")
    server.stop()
    expect_locator(page, "[role=alert]").to_contain_text("connection was lost")
    for selector in ("[role=alert]", ".assistant.failed + small"):
        expect_locator(page, selector).to_be_in_viewport()
    page.click("#send")
    expect_locator(page, ".user.failed + small").to_have_text("Not sent.")
    expect_locator(page, "textarea").to_have_value("Go on")
    server.start()
    force_reply("Yes.")
    with page.expect_request("**/completions") as request_info:
        page.press("textarea", "Enter")
    expect_locator(page, ".assistant >> nth=-1").to_have_text("Yes.")
    assert request_info.value.post_data_json["messages"] == [{"role": "user", "content": "Go on"}]


def test_a_long_reply_can_be_stopped_and_does_not_move_a_scrolled_view(page, force_reply):
    remaining_ids = force_reply("a\n" * 1000)
    send_message(page, "Go on")
    expect_locator(page, "#status").to_have_text("Writing…")
    page.wait_for_function("scrollY > 100")
    height = page.evaluate("scrollTo(0, 20), document.body.scrollHeight")
    page.wait_for_function(f"document.body.scrollHeight > {height} + 50")
    page.click("#stop")
    expect_locator(page, "small").to_have_text("Stopped.")
    assert page.evaluate("scrollY") == 20
    assert_generation_ends(remaining_ids)


def test_a_reply_that_reaches_the_limit_says_so(page, force_reply):
    force_reply("🦙" * 5)
    page.route(
        "**/completions",
        lambda route: route.continue_(post_data=route.request.post_data_json | {"max_tokens": 4}),
    )
    send_message(page, "Five emoji, please.")
    expect_locator(page, "small").to_have_text("The reply reached its length limit.")
    expect_locator(page, "#status").to_have_text("The limit fell inside a character, which is left out.")


def test_a_message_that_is_too_long_is_explained_in_view(page):
    send_message(page, "word " * 9000)
    expect_locator(page, "[role=alert]").to_contain_text(
        "reads 8,192. Shorten your message, or start a new chat."
    )
    expect_locator(page, "[role=alert]").to_be_in_viewport()


def send_and_get_messages(page, text):
    """Send `text`, and return the contents of all the messages in the request."""
    with page.expect_request("**/completions") as request_info:
        send_message(page, text)
    return [message["content"] for message in request_info.value.post_data_json["messages"]]


def test_a_chat_persists_across_a_reload_until_a_new_one_is_started(page, force_reply):
    force_reply("Yes.")
    send_message(page, "Hi")
    expect_locator(page, "#status").to_contain_text("no invalid ids")
    page.reload()
    expect_locator(page, "#log p").to_have_text(["Hi", "Yes."])
    force_reply("a\n" * 1000)
    assert send_and_get_messages(page, "More") == ["Hi", "Yes.", "More"]
    expect_locator(page, ".assistant >> nth=1").to_contain_text("a")
    page.reload()
    expect_locator(page, "#log p").to_have_count(4)
    page.click("#new")
    expect_locator(page, "#log p").to_have_count(0)
    assert send_and_get_messages(page, "Again") == ["Again"]


def test_a_double_click_gives_one_reply_and_the_button_does_not_move(page, force_reply):
    force_reply("a\n" * 20)
    page.fill("textarea", "Go on")
    initial_box = page.locator("#send").bounding_box()
    page.dblclick("#send")
    page.wait_for_function("scrollY > 50")
    assert page.locator("#send").bounding_box() == pytest.approx(initial_box, abs=1)
    expect_locator(page, "#status").to_contain_text("no invalid ids")
    assert page.locator("#log p").all_text_contents() == ["Go on", "a\n" * 20]
    assert page.locator("#send").bounding_box() == pytest.approx(initial_box, abs=1)


INTERRUPTED_NOTE = "Interrupted by leaving or reloading the page."


def reload_page(page):
    page.reload()


def leave_and_return(page):
    page.goto(page.url + "v1/models")
    page.go_back(wait_until="commit")  # a page from the back-forward cache has no load event
    page.wait_for_function("location.pathname === '/' && document.querySelector('#log div')")


def click_stop(page):
    page.click("#stop")


def get_log_texts(page):
    return page.evaluate("[...document.querySelectorAll('#log p, #log small')].map(e => e.textContent)")


@pytest.mark.parametrize("interrupt", [reload_page, leave_and_return])
def test_each_turn_is_restored_once_with_its_ending(page, force_reply, interrupt):
    for index, question in enumerate(["First", "Second"]):
        remaining_ids = force_reply("a\n" * 1000)
        send_message(page, question)
        expect_locator(page, f".assistant >> nth={index}").to_contain_text("a")
        (interrupt if index else click_stop)(page)
    texts = get_log_texts(page)
    assert (texts[0::3], texts[2::3]) == (["First", "Second"], ["Stopped.", INTERRUPTED_NOTE])
    assert all(set(reply) <= {"a", "\n"} for reply in texts[1::3])
    assert page.evaluate("document.querySelector('textarea').value") == ""
    assert page.evaluate("document.querySelector('#send').disabled") is False
    assert_generation_ends(remaining_ids)


@pytest.mark.parametrize(("interrupt", "note"), [(click_stop, "Stopped."), (reload_page, INTERRUPTED_NOTE)])
def test_a_question_without_a_reply_stays_in_the_chat_beside_the_draft(page, interrupt, note):
    page.route("**/completions", lambda route: None)  # the server never answers
    send_message(page, "Hi")
    page.keyboard.type("x")
    interrupt(page)
    assert (get_log_texts(page), page.input_value("textarea")) == (["Hi", note], "x")
    assert send_and_get_messages(page, "Hello") == ["Hi", "Hello"]


def test_new_chat_needs_no_server(page, server, force_reply):
    force_reply("Yes.")
    send_message(page, "Hi")
    expect_locator(page, "#status").to_contain_text("no invalid ids")
    server.stop()
    page.click("#new")
    assert (get_log_texts(page), page.text_content("#status")) == ([], "")
    expect_locator(page, "textarea").to_be_focused()
    server.start()
    force_reply("No.")
    assert send_and_get_messages(page, "Again") == ["Again"]
    expect_locator(page, "#log p").to_have_text(["Again", "No."])


def test_the_message_box_has_its_own_row_on_a_phone(page):
    for width in (320, 390):
        page.set_viewport_size({"width": width, "height": 640})
        box, button = (page.locator(selector).bounding_box() for selector in ("textarea", "#send"))
        assert box["width"] == width - 32
        assert box["y"] + box["height"] <= button["y"]
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_view_follows_the_reply_while_the_message_box_grows(page, force_reply):
    force_reply("a\n" * 1000)
    send_message(page, "Go on")
    page.wait_for_function("scrollY > 100")
    for _ in range(3):
        page.keyboard.insert_text("a long follow-up " * 5)
    page.wait_for_function(f"scrollY > {page.evaluate('scrollY')} + 100")
    page.wait_for_function(
        "document.querySelector('.assistant').getBoundingClientRect().bottom"
        " <= document.querySelector('footer').getBoundingClientRect().top + 1"
    )


def test_line_breaks_are_kept_and_spaces_alone_are_not_sent(page):
    page.route("**/completions", lambda route: None)
    send_message(page, "  \n ")
    page.fill("textarea", "")
    page.keyboard.insert_text("one\ntwo")
    page.keyboard.press("Shift+Enter")
    with page.expect_request("**/completions") as request_info:
        page.keyboard.type("three\n")
    assert request_info.value.post_data_json["messages"] == [{"role": "user", "content": "one\ntwo\nthree"}]
