const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("envdiff").get("command"), args: ["lsp"] };
  client = new LanguageClient("envdiff", "envdiff", server, { documentSelector: [{ language: "envision" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
