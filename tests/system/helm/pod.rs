//! A kubelet's part: a container's files, variables and arguments, with each mount moved into a temporary folder.

use crate::harness::repository;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

pub struct Pod {
    pub root: TempDir,
    pub container: Value,
    pub environment: BTreeMap<String, String>,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn object<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("there is no {kind}"))
}

impl Pod {
    /// The first pod of the StatefulSet or Job among `objects`, which must also hold its ConfigMaps and Secrets.
    pub fn of(kind: &str, objects: &[Value]) -> Self {
        let (owner, root) = (object(objects, kind), tempfile::tempdir().unwrap());
        let (spec, metadata) = (&owner["spec"]["template"]["spec"], &owner["metadata"]);
        let container = spec["containers"][0].clone();
        let named = |kind: &str, name: &Value| {
            objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == *name).unwrap()
        };
        for mount in list(&container["volumeMounts"]) {
            let folder = root.path().join(&text(&mount["mountPath"])[1..]);
            fs::create_dir_all(&folder).unwrap();
            let claims = list(&owner["spec"]["volumeClaimTemplates"]).iter().map(|claim| &claim["metadata"]);
            let volume = list(&spec["volumes"]).iter().chain(claims).find(|it| it["name"] == mount["name"]).unwrap();
            if let Some(source) = volume.get("configMap") {
                project(&named("ConfigMap", &source["name"])["data"], list(&source["items"]), &folder);
            }
        }
        let mut environment = BTreeMap::<String, String>::new();
        for variable in list(&container["env"]) {
            let (from, written) = (&variable["valueFrom"], variable["value"].as_str());
            let value = match (written, from["fieldRef"]["fieldPath"].as_str()) {
                (Some(path), _) if path.starts_with('/') => format!("{}{path}", root.path().display()),
                (Some(written), _) => {
                    environment.iter().fold(written.to_owned(), |it, (name, to)| it.replace(&format!("$({name})"), to))
                }
                (_, Some("metadata.name")) => format!("{}-0", text(&metadata["name"])),
                (_, Some("metadata.namespace")) => text(&metadata["namespace"]).into(),
                _ => {
                    let reference = &from["secretKeyRef"];
                    text(&named("Secret", &reference["name"])["stringData"][text(&reference["key"])]).into()
                }
            };
            environment.insert(text(&variable["name"]).into(), value);
        }
        Self { root, container, environment }
    }

    /// The container's own process, through the image's entry point.
    pub fn command(&self) -> Command {
        self.exec(&list(&self.container["args"]).iter().map(text).collect::<Vec<_>>())
    }

    pub fn exec(&self, args: &[&str]) -> Command {
        let installed = Path::new(env!("CARGO_BIN_EXE_derivant")).parent().unwrap();
        let mut command = Command::new(repository("scripts/entrypoint.sh"));
        command.env_clear().env("PATH", format!("{}:{}", installed.display(), std::env::var("PATH").unwrap()));
        command.args(args).envs(&self.environment);
        command.current_dir(self.root.path().join(&text(&self.container["workingDir"])[1..]));
        command
    }

    pub fn probe_url(&self, probe: &str) -> String {
        let request = &self.container[probe]["httpGet"];
        let port = list(&self.container["ports"]).iter().find(|port| port["name"] == request["port"]).unwrap();
        format!("http://127.0.0.1:{}{}", port["containerPort"], text(&request["path"]))
    }
}

/// As a kubelet does it: the top level holds only links, which lead through `..data`.
fn project(data: &Value, items: &[Value], folder: &Path) {
    symlink("..version", folder.join("..data")).unwrap();
    for item in items {
        let path = text(&item["path"]);
        let (file, top) = (folder.join("..version").join(path), path.split('/').next().unwrap());
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text(&data[text(&item["key"])])).unwrap();
        if !folder.join(top).is_symlink() {
            symlink(Path::new("..data").join(top), folder.join(top)).unwrap();
        }
    }
}
