//! The three streaming formats in which the clients talk to a model.

use serde_json::{Value, json};

use crate::model::Step;

/// Spells a step as server-sent events. The number makes its ids unique.
type Format = fn(&Step, usize) -> String;

pub fn format(path: &str) -> Option<Format> {
    match path {
        "/v1/messages" => Some(messages),
        "/v1/responses" => Some(responses),
        "/v1/chat/completions" => Some(completions),
        _ => None,
    }
}

pub fn conversation(request: &Value) -> &[Value] {
    request["messages"].as_array().or(request["input"].as_array()).map_or(&[], Vec::as_slice)
}

pub fn offers_tools(request: &Value) -> bool {
    request["tools"].as_array().is_some_and(|tools| !tools.is_empty())
        || conversation(request).iter().any(|item| item["type"] == "additional_tools")
}

fn named(events: &[Value]) -> String {
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect()
}

fn messages(step: &Step, number: usize) -> String {
    let (block, delta, reason) = match step {
        Step::Call(name, input) => (
            json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        Step::Say(text) => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn")
        }
        Step::Until(..) => unreachable!(),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage,
    });
    named(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn responses(step: &Step, number: usize) -> String {
    let id = format!("call_{number}");
    let item = match step {
        Step::Call(name, input) => {
            let mut item = match input {
                Value::String(text) => json!({"type": "custom_tool_call", "call_id": id, "input": text}),
                _ => json!({"type": "function_call", "call_id": id, "arguments": input.to_string()}),
            };
            item["name"] = name.rsplit('.').next().into();
            if let Some((namespace, _)) = name.split_once('.') {
                item["namespace"] = namespace.into();
            }
            item
        }
        Step::Say(text) => json!({
            "type": "message", "role": "assistant", "id": format!("msg_{number}"),
            "content": [{"type": "output_text", "text": text}],
        }),
        Step::Until(..) => unreachable!(),
    };
    let response = json!({
        "id": format!("resp_{number}"), "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2},
    });
    named(&[
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": response}),
    ])
}

fn completions(step: &Step, number: usize) -> String {
    let (delta, reason) = match step {
        Step::Call(name, input) => {
            let function = json!({"name": name, "arguments": input.to_string()});
            let call =
                json!({"index": 0, "id": format!("call_{number}"), "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
        Step::Say(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Step::Until(..) => unreachable!(),
    };
    let chunk = |choice: Value| json!({"id": format!("chat_{number}"), "model": "mock", "choices": [choice]});
    let first = chunk(json!({"index": 0, "delta": delta}));
    let last = chunk(json!({"index": 0, "delta": {}, "finish_reason": reason}));
    format!("data: {first}\n\ndata: {last}\n\ndata: [DONE]\n\n")
}
