//! Makes one call of the `ufmclient` crate, and prints its result as JSON. The crate reads `UFM_ADDRESS` and the like.

use serde_json::{Value, json};
use ufmclient::{UFM, UFMError};

async fn call(method: &str, argument: &String) -> Result<Value, UFMError> {
    let mut ufm = UFM::new()?;
    Ok(match method {
        "version" => json!(ufm.version().await?),
        "list_port" => json!(ufm.list_port(None).await?),
        "list_partition" => json!(ufm.list_partition().await?),
        "get_partition" => json!(ufm.get_partition(argument).await?),
        "delete_partition" => json!(ufm.delete_partition(argument).await?),
        "create_partition" => json!(ufm.create_partition(&serde_json::from_str(argument).expect("a partition")).await?),
        _ => panic!("usage: ufm-driver METHOD [ARGUMENT]"),
    })
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let method = arguments.next().unwrap_or_default();
    let argument = arguments.next().unwrap_or_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let result = runtime.block_on(call(&method, &argument));
    println!("{}", result.unwrap_or_else(|error| json!({ "error": format!("{error:?}") })));
}
