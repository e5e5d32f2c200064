//! Answers the client's requests.

use portero_protocol::{RELEASE, Request};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::{Mutex, watch};

use super::exchange::exchange;
use super::grant::Grant;
use super::progress::Progress;
use super::result::{Answer, without_token};
use super::tools;
use crate::failure::Failure;

pub struct Server {
    grant: Grant,
    input_ended: watch::Receiver<bool>,
    /// Models send several edits of a file, and its test, at once. Side by side, the edits would conflict and the
    /// test would miss them.
    editing: Mutex<()>,
}

impl Server {
    pub fn new(grant: Grant, input_ended: watch::Receiver<bool>) -> Self {
        Self { grant, input_ended, editing: Mutex::default() }
    }

    /// Dropping the future ends the request, and nothing of it lands afterwards.
    async fn call(&self, tool: &str, arguments: JsonObject, progress: Progress) -> Result<Answer, Failure> {
        let envelope = tools::envelope(tool, arguments, &self.grant)?;
        let is_edit = matches!(envelope.request, Request::Write { .. } | Request::Revert { .. });
        // Every call waits for the edits before it, and only an edit makes later calls wait.
        let _turn = is_edit.then_some(self.editing.lock().await);
        let (is_command, mut input_ended) =
            (matches!(envelope.request, Request::Run(_)), self.input_ended.clone());
        tokio::select! {
            biased;
            _ = input_ended.wait_for(|&ended| ended), if is_command => {
                Err(Failure::gate("the command was stopped, because the client closed stdin"))
            }
            answer = exchange(envelope, progress) => answer,
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let instructions = format!(
            "These tools work on one project, under the role `{}`. Paths and commands start in {}. A refusal names \
             its rule and says what to do next: follow it, and do not look for a way around it. A held change \
             waits for whoever gave you the task, so report its id. `portero approve` and `portero amend` are \
             theirs to run.",
            self.grant.role,
            self.grant.caller.folder().display()
        );
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("portero", RELEASE))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !tools::list().iter().any(|tool| tool.name == request.name) {
            return Err(ErrorData::invalid_params(format!("unknown tool `{}`", request.name), None));
        }
        let progress = Progress::new(&context, &self.grant.token);
        let call = self.call(&request.name, request.arguments.unwrap_or_default(), progress);
        let answer = context.ct.run_until_cancelled(call).await;
        let answer = answer.unwrap_or_else(|| Err(Failure::gate("cancelled"))).unwrap_or_else(Answer::from);
        let content = vec![ContentBlock::text(without_token(&answer.text, &self.grant.token))];
        Ok(if answer.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
            .into())
    }
}
