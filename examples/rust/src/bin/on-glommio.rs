//! A request and its reply, on one thread.

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::time::Duration;

    use gantry_client::{Embedded, Glommio, Message};

    let broker = Embedded::start::<Glommio>()?;
    let client = broker.client();
    glommio::LocalExecutor::default().run(async {
        client.admin().create_topic("prices", 1).await?;
        let producer = &client.producer().start()?;
        let consumer = client.consumer("pricing").topic("prices").start().await?;
        let answer = consumer.run(1, |request| async move {
            Ok(producer.reply(&request, Message::new("3.50")).await?)
        });
        let ask = async {
            let reply =
                producer.request("prices", Message::new("tea"), Duration::from_secs(30)).await;
            consumer.stop();
            reply
        };
        let ((), reply) = futures_util::future::try_join(answer, ask).await?;
        println!("tea costs {}", reply.body().escape_ascii());
        Ok(())
    })
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("glommio exists only on Linux");
    std::process::exit(1);
}
