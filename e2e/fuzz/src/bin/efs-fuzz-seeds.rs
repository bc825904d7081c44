//! Writes each target's seeds into a directory, as a corpus for libFuzzer.

fn main() -> std::io::Result<()> {
    let directory = std::path::PathBuf::from(std::env::args_os().nth(1).expect("name a directory"));
    std::fs::create_dir_all(&directory)?;
    for (choice, target) in (0..).zip(efs_fuzz::TARGETS) {
        for (number, seed) in target.seeds.iter().enumerate() {
            std::fs::write(
                directory.join(format!("{}-{number}", target.name)),
                [&[choice], seed.as_bytes()].concat(),
            )?;
        }
    }
    Ok(())
}
