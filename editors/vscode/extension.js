const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const [command, ...args] = vscode.workspace.getConfiguration("tkc").get("command");
  client = new LanguageClient("tkc", { command, args }, { documentSelector: [{ language: "tk" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
